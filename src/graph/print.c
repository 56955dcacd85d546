// A graph as text, for people.
#include "graph/opaque.h"

static void print_node(Text *text, Tensor node) {
    static const char *const kinds[] = {
        "input",   "scalar", "const",    "index", "",       "view",     "choose", "check",
        "reduce ", "update", "contract", "call",  "result", "scatter ", "scan ",  "sort "};
    Arena *arena = text->arena;
    bool has_op = node->kind == NODE_OP || node->kind == NODE_REDUCE || node->join ||
                  node->kind == NODE_SCAN || node->kind == NODE_SORT;
    text_printf(text, "  n%d: %s%s = %s%s", node->id, dtype_name(node->dtype),
                dims_string(arena, &node->shape), kinds[node->kind],
                has_op ? op_info[node->op].name : "");
    if (node->kind == NODE_INPUT || node->kind == NODE_SCALAR)
        text_printf(text, " %s", node->graph->args.items[node->arg].name);
    if (node->kind == NODE_CONST)
        text_printf(text, " %.9g", bits_to_double(node->dtype, node->bits));
    for (int i = 0; i < 3 && node->args[i]; i++) text_printf(text, " n%d", node->args[i]->id);
    if (node->kind == NODE_RESULT && node->args[0])
        text_printf(text, " %s", node->args[0]->call->ports.items[node->port].name);
    if (node->call) {
        text_printf(text, " %s", node->call->name);
        EACH (port, node->call->ports)
            if (port->value) text_printf(text, " n%d", port->value->id);
    }
    if (node->index || node->kind == NODE_VIEW) {
        Dims position = node_own_position(node);
        text_printf(text, ", %s -> %s", dims_string(arena, &position),
                    node->index ? expr_string(arena, node->index)
                                : dims_string(arena, &node->coords));
    }
    text_printf(text, "\n");
}

void graph_print(Text *text, const Graph *graph) {
    text_printf(text, "graph %s\n", graph->name);
    EACH (node, graph->nodes) print_node(text, *node);
    EACH (arg, graph->args)
        if (arg->role == KF_OUTPUT || arg->role == KF_MUT)
            text_printf(text, "  %s = n%d\n", arg->name, arg->node->id);
}
