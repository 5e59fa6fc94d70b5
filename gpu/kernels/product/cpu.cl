{#
A work-item takes `sweep` tiles of rows and `span` panels of weights, and keeps one tile's sums in registers.
The last tile overlaps the one before it, so that none needs a bound.

With a `weight_offset`, the operands are bytes. The rows are first copied as shorts, and one instruction multiplies a
pair of them by a pair of weights in each lane. A weight is its byte plus that offset.
#}
{% import "product/gather.cl" as gather with context %}
{% set vector = result.type(width) %}
{% set in_pairs = weight_offset is not none %}
{% set columns = vectors * width %}
{% set panels = ceil_div(gemm.features, columns) %}
{% set panel_size = weights.strides[gemm.group_rank] %}
{% set pitch = ceil_div(gemm.inner, 2) * 2 %}

{% macro each_tile() %}
#pragma unroll 1
for (int tile = 0; tile < MINIMUM({{ sweep }}, {{ ceil_div(gemm.rows, rows) }} - first_row / {{ rows }}); tile++) {
    const int top = MINIMUM(first_row + tile * {{ rows }}, {{ gemm.rows - rows }});
    {{ caller() }}
}
{% endmacro %}

{# Defines `start`, and with padding `mask`, with that suffix. #}
{% macro find_row(row, suffix="") %}
{% if gemm.edges %}
int start{{ suffix }};
uint mask{{ suffix }};
{{ gather.find_row(row, "start%s" % suffix, "mask%s" % suffix, 1) }}
{% else %}
const long start{{ suffix }} = {{ x.at({gemm.group_axes: "group", gemm.row_axes: row}) }};
{% endif %}
{% endmacro %}

{% macro line_of(suffix="") -%}
{{ "~mask%s & needs ? outside : " % suffix if gemm.edges }}x + start{{ suffix }} + offset
{%- endmacro %}

{# Between them, the tiles of a sweep fetch the next panel. `step` counts places along the inner axes. #}
{% macro prefetch(step, places) %}
{% set pace = ceil_div(columns, sweep) %}
{% for start in range(0, pace * places if prefetches else 0, 64 // weights.view.dtype.itemsize) %}
PREFETCH(own_weights + {{ panel_size }} + (tile * {{ gemm.inner }} + {{ step }}) * {{ pace }} + {{ start }});
{% endfor %}
{% endmacro %}

{{ gather.find_tile(rows * sweep, span * columns) }}
const int first_panel = panel * {{ span }};
{% if in_pairs %}
short wide[{{ sweep * rows }}][{{ pitch }}] __attribute__((aligned(4)));
int biases[{{ sweep * rows }}];
{% call each_tile() %}
    #pragma unroll 1
    for (int r = 0; r < {{ rows }}; r++) {
        {{ find_row("top + r") }}
        short *const to = wide[tile * {{ rows }} + r];
        int total = 0;
        #pragma unroll 1
        for (int place = 0; place < {{ gemm.inner }}; place += {{ gemm.depth }}) {
            {{ gather.find_place("place", false) }}
            global const {{ x.stored_type }} *const line = {{ line_of() }};
            #ifndef __SPIR__  // Oclgrind cannot sum a vector
            #pragma clang loop vectorize_width(8) interleave_count(1)
            #endif
            for (int k = 0; k < {{ gemm.depth }}; k++) total += to[place + k] = line[k * {{ x.strides[-1] }}] - {{ gemm.zero_point }};
        }
        {{ "to[%d] = 0;" % gemm.inner if gemm.inner % 2 }}
        biases[tile * {{ rows }} + r] = total * {{ weight_offset }};
    }
{% endcall %}
{% endif %}
#pragma unroll 1
for (int panel = first_panel; panel < MINIMUM(first_panel + {{ span }}, {{ panels }}); panel++) {
    global const {{ weights.stored_type }} *const own_weights =
        weights + ({{ weights.at({gemm.group_axes: "group", (gemm.group_rank,): "panel"}) }});
{% call each_tile() %}
{% for r in range(rows) %}
    {{ vector }} {% for v in range(vectors) %}sum{{ r }}_{{ v }} = {{ "biases[tile * %d + %d]" % (rows, r) if weight_offset else 0 }}{{ ", " if not loop.last }}{% endfor %};
{% endfor %}
{% if in_pairs %}
    #pragma unroll 1
    for (long k = 0; k < {{ pitch }}; k += 2) {
        {{ prefetch("k", 2) }}
{% for v in range(vectors) %}
        const {{ vector }} weight{{ v }} = load_pairs(own_weights + k * {{ columns }} + {{ 2 * v * width }});
{% endfor %}
{% for r in range(rows) %}
        const {{ vector }} seen{{ r }} = *(const aliasing_int *)&wide[tile * {{ rows }} + {{ r }}][k];
        {% for v in range(vectors) %}sum{{ r }}_{{ v }} += dot_pairs(seen{{ r }}, weight{{ v }}); {% endfor %}

{% endfor %}
    }
{% else %}
{% for r in range(rows) %}
    {{ find_row("top + %d" % r, r) }}
{% endfor %}
    #pragma unroll 1
    for (int place = 0; place < {{ gemm.inner }}; place += {{ gemm.depth }}) {
        {{ gather.find_place("place", false) }}
{% for r in range(rows) %}
        global const {{ x.stored_type }} *const row{{ r }} = {{ line_of(r) }};
{% endfor %}
        global const {{ weights.stored_type }} *const line =
            own_weights + ({{ weights.at({tuple(range(gemm.group_rank + 2, weights.shape | length)): "place"}) }});
        #pragma unroll 1
        for (long k = 0; k < {{ gemm.depth }}; k++) {
            {{ prefetch("place + k", 1) }}
{% for v in range(vectors) %}
            const {{ vector }} weight{{ v }} = {{ "convert_" ~ vector if weights.type(width) != vector }}(
                {{ weights.load_at("line + k * %d + %d" % (weights.strides[-1], v * width), width, gemm.group_rank + 1) }});
{% endfor %}
{% for r in range(rows) %}
            const {{ vector }} seen{{ r }} =
                ({{ result.type() }}){{ x.load_at("row%d + k * %d" % (r, x.strides[-1])) }} - {{ gemm.zero_point }};
            {% for v in range(vectors) %}sum{{ r }}_{{ v }} += seen{{ r }} * weight{{ v }}; {% endfor %}

{% endfor %}
        }
    }
{% endif %}
    // One copy of the fused ops serves the whole tile, which keeps compiling quick.
    const {{ vector }} sums[] = {
{% for r in range(rows) %}
        {% for v in range(vectors) %}sum{{ r }}_{{ v }}, {% endfor %}

{% endfor %}
    };
    #pragma unroll 1
    for (int r = 0; r < {{ rows }}; r++) {
        #pragma unroll
        for (int v = 0; v < {{ vectors }}; v++) {
            const {{ vector }} value = sums[r * {{ vectors }} + v];
            const int row = top + r, feature = (panel * {{ vectors }} + v) * {{ width }};
            {{ gather.finish("value", "row", "feature", width, columns) }}
        }
    }
{% endcall %}
}
