// A profile as one HTML page: a roofline, the fusion graph and a table.
#include "profile/profile.h"

#include "data/page.h"

#include <math.h>
#include <string.h>

static const char style[] =
    "svg{font-size:12px;fill:var(--ink)}svg .dim{fill:var(--dim)}.rule{stroke:var(--faint)}"
    ".roof,.edge{fill:none;stroke:var(--dim);stroke-width:1.5}.roof{stroke:var(--bad)}"
    ".box{fill:var(--faint)}.mark{fill:var(--kill)}circle{fill-opacity:.6}"
    "td.words{text-align:left}tr:target{background:var(--faint)}";

typedef struct {
    Text page;
    const json_t *kernels;
    int count;
    double total_ms;
} Drawing;

static const json_t *kernel_at(const Drawing *d, int i) {
    return json_array_get(d->kernels, (size_t)i);
}

static const char *words(const Drawing *d, const json_t *kernel, const char *key) {
    return html_escaped(d->page.arena, json_words(d->page.arena, kernel, key));
}

// ---- The roofline: both axes count powers of ten ----

enum { WIDTH = 720, HEIGHT = 360, MARGIN = 52 };

typedef struct {
    double lo, hi;
} Scale;

static void widen(Scale *scale, double value) {
    *scale = (Scale){fmin(scale->lo, floor(value - 0.1)), fmax(scale->hi, ceil(value + 0.1))};
}

static double across(Scale x, double value) {
    return MARGIN + (value - x.lo) / (x.hi - x.lo) * (WIDTH - 1.5 * MARGIN);
}

static double down(Scale y, double value) {
    return HEIGHT - MARGIN - (value - y.lo) / (y.hi - y.lo) * (HEIGHT - 1.25 * MARGIN);
}

// False for a kernel with no arithmetic.
static bool find_point(const json_t *kernel, double *x, double *y) {
    double flops = json_amount(kernel, "flops");
    *x = log10(flops / json_amount(kernel, "bytes"));
    *y = log10(flops / json_amount(kernel, "run_ms") / 1e6);
    return isfinite(*x) && isfinite(*y);
}

static void draw_axes(Text *page, Scale x, Scale y) {
    for (int power = (int)x.lo; power <= (int)x.hi; power++)
        text_printf(page,
                    "<path class=rule d='M%.0f %.0fV%.0f'/>"
                    "<text class=dim x=%.0f y=%.0f text-anchor=middle>%g</text>",
                    across(x, power), down(y, y.lo), down(y, y.hi), across(x, power),
                    down(y, y.lo) + 16, pow(10, power));
    for (int power = (int)y.lo; power <= (int)y.hi; power++)
        text_printf(page,
                    "<path class=rule d='M%d %.0fH%.0f'/>"
                    "<text class=dim x=%d y=%.0f text-anchor=end>%g</text>",
                    MARGIN, down(y, power), across(x, x.hi), MARGIN - 6, down(y, power) + 4,
                    pow(10, power));
    text_printf(page,
                "<text x=%d y=%d text-anchor=middle>FLOP per byte</text>"
                "<text transform='translate(12 %d) rotate(-90)' text-anchor=middle>GFLOP/s</text>",
                WIDTH / 2, HEIGHT - 14, (HEIGHT - MARGIN) / 2);
}

static void draw_roofline(Drawing *d, const json_t *limits) {
    Text *page = &d->page;
    double bandwidth = log10(json_amount(limits, "bytes_per_second") / 1e9),
           peak = log10(json_amount(limits, "flops_per_second") / 1e9), ridge = peak - bandwidth;
    Scale x = {floor(ridge - 1), ceil(ridge + 0.5)}, y = {floor(peak), ceil(peak + 0.1)};
    for (int i = 0; i < d->count; i++) {
        double intensity, rate;
        if (!find_point(kernel_at(d, i), &intensity, &rate)) continue;
        widen(&x, intensity);
        widen(&y, rate);
    }
    widen(&y, bandwidth + x.lo);
    text_printf(page,
                "<h2>Roofline</h2><p class=note>The line is the limit: a large copy at %.1f GB/s, "
                "and a large matrix product at %.0f GFLOP/s. A kernel's area is its time. One "
                "whose data is in cache may lie above the line, and one with no arithmetic is "
                "left out.</p><svg role=img aria-label=roofline viewBox='0 0 %d %d' "
                "style='max-width:%dpx'>",
                pow(10, bandwidth), pow(10, peak), WIDTH, HEIGHT, WIDTH);
    draw_axes(page, x, y);
    text_printf(page, "<path class=roof d='M%d %.1fL%.1f %.1fH%.0f'/>", MARGIN,
                down(y, bandwidth + x.lo), across(x, ridge), down(y, peak), across(x, x.hi));
    for (int i = 0; i < d->count; i++) {
        const json_t *kernel = kernel_at(d, i);
        double intensity, rate, part = json_amount(kernel, "run_ms") / d->total_ms;
        if (!find_point(kernel, &intensity, &rate)) continue;
        double radius = 2.5 + 14 * sqrt(part), left = across(x, intensity), top = down(y, rate);
        text_printf(page,
                    "\n<a href='#k%d'><circle class=mark cx=%.1f cy=%.1f r=%.1f>"
                    "<title>%d: %s</title></circle></a>",
                    i + 1, left, top, radius, i + 1, words(d, kernel, "ops"));
        if (part >= 0.02)
            text_printf(page, "<text x=%.1f y=%.1f text-anchor=middle>%d</text>", left,
                        top + radius + 13, i + 1);
    }
    text_printf(page, "</svg>\n");
}

// ---- The graph: a kernel lies one row below the last that it waits for ----

enum { BOX_WIDTH = 250, BOX_HEIGHT = 78, GAP = 26, LINE_BYTES = 36 };

typedef struct {
    int x, y, row;
} Place;

// The whole text is in the table.
static const char *clipped(const Drawing *d, const char *text) {
    size_t length = MIN(strlen(text), LINE_BYTES);
    while ((text[length] & 0xC0) == 0x80) length--;
    Arena *arena = d->page.arena;
    return html_escaped(arena,
                        formatted(arena, "%.*s%s", (int)length, text, text[length] ? "…" : ""));
}

static int source_of(const json_t *kernel, size_t i) {
    return (int)json_integer_value(json_array_get(json_object_get(kernel, "after"), i));
}

static size_t source_count(const json_t *kernel) {
    return json_array_size(json_object_get(kernel, "after"));
}

static void draw_box(Drawing *d, int i, Place at) {
    Arena *arena = d->page.arena;
    const json_t *kernel = kernel_at(d, i);
    const char *reads = json_words(arena, kernel, "reads"),
               *writes = json_words(arena, kernel, "writes");
    double ms = json_amount(kernel, "run_ms");
    text_printf(&d->page,
                "\n<a href='#k%d' transform='translate(%d %d)'><title>%s</title>"
                "<rect class=box width=%d height=%d rx='6'/>"
                "<rect class=mark y=%d width=%.1f height='4'/>"
                "<text x=10 y=20 font-weight=bold>%d. %s</text>"
                "<text x=%d y=20 text-anchor=end>%.3g ms</text><text x=10 y=40>%s</text>"
                "<text class=dim x=10 y=60>%s</text></a>",
                i + 1, at.x, at.y, words(d, kernel, "ops"), BOX_WIDTH, BOX_HEIGHT, BOX_HEIGHT - 4,
                BOX_WIDTH * ms / d->total_ms, i + 1, html_field(&d->page, kernel, "pattern"),
                BOX_WIDTH - 10, ms, clipped(d, json_words(arena, kernel, "ops")),
                clipped(d, formatted(arena, "%s%s%s", reads, *writes ? " → " : "", writes)));
}

static void draw_graph(Drawing *d) {
    Text *page = &d->page;
    Place *places = NEW_ARRAY(page->arena, Place, d->count);
    int *filled = NEW_ARRAY(page->arena, int, d->count), width = 0, height = 0;
    for (int i = 0; i < d->count; i++) {
        int row = 0;
        for (size_t s = 0; s < source_count(kernel_at(d, i)); s++)
            row = MAX(row, places[source_of(kernel_at(d, i), s)].row + 1);
        places[i] =
            (Place){2 * GAP + filled[row]++ * (BOX_WIDTH + 2 * GAP), row * (BOX_HEIGHT + GAP), row};
        width = MAX(width, places[i].x + BOX_WIDTH);
        height = MAX(height, places[i].y + BOX_HEIGHT);
    }
    text_printf(page,
                "<h2>Fusion graph</h2><p class=note>Each box is one kernel, with the operations "
                "fused into it and the arguments that it reads and writes. Its bar is its part of "
                "the time. A line is data that goes through memory.</p><div class=wide>"
                "<svg role=img aria-label='fusion graph' width=%d height=%d>",
                width, height);
    for (int i = 0; i < d->count; i++) {
        for (size_t s = 0; s < source_count(kernel_at(d, i)); s++) {
            Place from = places[source_of(kernel_at(d, i), s)], to = places[i];
            int middle = BOX_WIDTH / 2, half = BOX_HEIGHT / 2, around = MIN(from.x, to.x) - 2 * GAP;
            if (to.row == from.row + 1)
                text_printf(page, "<path class=edge d='M%d %dC%d %d %d %d %d %d'/>",
                            from.x + middle, from.y + BOX_HEIGHT, from.x + middle, to.y,
                            to.x + middle, to.y - GAP, to.x + middle, to.y);
            else // It passes beside the rows between.
                text_printf(page, "<path class=edge d='M%d %dC%d %d %d %d %d %d'/>", from.x,
                            from.y + half, around, from.y + half, around, to.y + half, to.x,
                            to.y + half);
        }
    }
    for (int i = 0; i < d->count; i++) draw_box(d, i, places[i]);
    text_printf(page, "</svg></div>\n");
}

// ---- The table ----

static void list_kernels(Drawing *d) {
    Text *page = &d->page;
    text_printf(page, "<h2>Kernels</h2><div class=wide><table><tr><th><th>ms<th>Floor, ms<th>Share"
                      "<th>MB<th>MFLOP<th>Operations<th>Schedule<th>Why it stands apart");
    for (int i = 0; i < d->count; i++) {
        const json_t *kernel = kernel_at(d, i);
        text_printf(page,
                    "\n<tr id=k%d><th scope=row>%d<td>%.3f<td>%.3f<td>%.0f%%<td>%.2f<td>%.1f"
                    "<td class=words>%s<td class=words>%s: %s<td class=words>%s",
                    i + 1, i + 1, json_amount(kernel, "run_ms"), json_amount(kernel, "floor_ms"),
                    100 * json_amount(kernel, "share"), json_amount(kernel, "bytes") / 1e6,
                    json_amount(kernel, "flops") / 1e6, words(d, kernel, "ops"),
                    html_field(page, kernel, "pattern"), html_field(page, kernel, "schedule"),
                    html_field(page, kernel, "reason"));
    }
    text_printf(page, "</table></div>\n");
}

const char *profile_page(Arena *arena, const json_t *profile) {
    const char *name = html_escaped(arena, json_text(profile, "name"));
    const json_t *kernels = json_object_get(profile, "kernels");
    Drawing d = {page_start(arena, name, style), kernels, (int)json_array_size(kernels), 1e-9};
    double least = 0;
    for (int i = 0; i < d.count; i++) {
        d.total_ms += json_amount(kernel_at(&d, i), "run_ms");
        least += json_amount(kernel_at(&d, i), "floor_ms");
    }
    text_printf(&d.page,
                "<h1>%s</h1><p>%d kernel%s on %s (%s) in %.3g ms. Their floors add up to %.3g ms, "
                "which is %.0f%% of that.</p>\n",
                name, d.count, d.count == 1 ? "" : "s", html_field(&d.page, profile, "device"),
                html_field(&d.page, profile, "isa"), d.total_ms, least, 100 * least / d.total_ms);
    draw_roofline(&d, json_object_get(profile, "limits"));
    draw_graph(&d);
    list_kernels(&d);
    return d.page.chars;
}
