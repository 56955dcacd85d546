#include "graph/opaque.h"

void graph_add_call(Graph *graph, Opaque *call, const Value *targets) {
    Tensor node = node_add(graph, (Node){NODE_CALL, .call = call});
    for (int i = 0; i < call->ports.count; i++) {
        Port *port = &call->ports.items[i];
        if (port->written)
            port->result = node_add(graph, (Node){NODE_RESULT, port->dtype, .port = i,
                                                  .args = {node}, .shape = port->shape});
    }
    for (int i = 0; i < call->ports.count; i++) {
        if (!targets[i].storage) continue;
        Port *port = &call->ports.items[i];
        Value target = value_refreshed(graph, targets[i]);
        graph_assign(graph, &target, port->result);
        port->update = graph->args.items[target.storage->arg].node;
    }
}
