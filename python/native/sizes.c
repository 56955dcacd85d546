// A graph's size expressions as Python data, for callers whose own sizes are symbols.
#include "arguments.h"

#include "graph/graph.h"

static PyObject *expression(const Expr *expr);

// A symbol's slot, or (kind, a, b).
static PyObject *atom_object(const Atom *atom) {
    if (atom->kind == ATOM_SYMBOL) return PyLong_FromLong(atom->slot);
    const char *kind = atom->kind == ATOM_DIV ? "div" : atom->kind == ATOM_POS ? "pos" : "same";
    return Py_BuildValue("sNN", kind, expression(atom->a), expression(atom->b ? atom->b : atom->a));
}

// A list of terms, each a coefficient and a list of atoms.
static PyObject *expression(const Expr *expr) {
    PyObject *terms = PyList_New(0);
    for (int i = 0; terms && i < expr->count; i++) {
        const Product *product = expr->terms[i].product;
        PyObject *atoms = PyList_New(0);
        for (int j = 0; atoms && j < product->count; j++)
            append(&atoms, atom_object(product->atoms[j]));
        append(&terms, Py_BuildValue("LN", (long long)expr->terms[i].coef, atoms));
    }
    return terms;
}

PyObject *graph_sizes(const kf_graph *graph) {
    PyObject *scalars = PyList_New(0), *sources = PyList_New(0), *shapes = PyList_New(0);
    for (int a = 0; scalars && shapes && a < graph->args.count; a++) {
        const Arg *arg = &graph->args.items[a];
        if (arg->symbol)
            append(&scalars, Py_BuildValue("iiL", arg->symbol->slot, a,
                                           (long long)bits_to_int(arg->dtype, arg->fallback)));
        if (arg->role != KF_OUTPUT) continue;
        PyObject *shape = PyList_New(0);
        for (int d = 0; shape && d < arg->shape.rank; d++)
            append(&shape, expression(arg->shape.at[d]));
        append(&shapes, shape);
    }
    EACH (source, graph->size_sources)
        if (sources)
            append(&sources, Py_BuildValue("iiiNNL", source->symbol->slot, source->arg, source->dim,
                                           expression(source->rest), expression(source->over),
                                           (long long)source->times));
    return Py_BuildValue("NNN", scalars, sources, shapes);
}
