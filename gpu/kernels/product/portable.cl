{#
A work-group stages slabs of both operands in local memory, and fetches the next while it multiplies one.
A work-item owns blocks of 4 x 4 sums, spread so that neighbours read neighbouring vectors.

With a `weight_offset`, the operands are bytes, and a place in a slab is an int that holds four of them. A weight
is its byte plus that offset. The fused ops begin by taking away what the zero point of x adds to the sums.
#}
{% import "product/gather.cl" as gather with context %}
{% set scalar, vector = result.type(), result.type(4) %}
{% set down, across = tile.rows // tile.own_rows, tile.columns // tile.own_columns %}
{% set chunks = tile.slab // 4 %}
{% set x_loads = ceil_div(tile.rows * chunks, group_size) %}
{% set weight_loads = ceil_div(tile.slab * tile.columns // 4, group_size) %}
{% set in_fours = weight_offset is not none %}
{% set inner = gemm.inner // (4 if in_fours else 1) %}
{% set has_tail = inner % tile.slab != 0 %}
{% set weights_axes = tuple(range(gemm.group_rank + 2, weights.shape | length)) %}
{% set unrolling = "" if target.limits.is_gpu else " 1" %}
{% set pitch = tile.rows + 4 %}

{% macro fetch(first) %}
{% for k in range(4) if in_fours %}
{
    const int place = ({{ first }} + item % {{ chunks }} * 4 + {{ k }}) * 4;
    {{ gather.find_place("place", has_tail) }}
    #pragma unroll
    for (int i = 0; i < {{ x_loads }}; i++) {
        next_x[i].s{{ k }} = as_int(({{ x.type(4) }})({{ gemm.zero_point }}));
        if (!(~masks[i] & needs)) next_x[i].s{{ k }} = *(global const int *)(x + (starts[i] + offset));
    }
}
{% else %}
{
    const int place = {{ first }} + item % {{ chunks }} * 4;
    {{ gather.find_place("place", has_tail) }}
    #pragma unroll
    for (int i = 0; i < {{ x_loads }}; i++) {
        next_x[i] = 0;
        if (!(~masks[i] & needs)) {
            next_x[i] = convert_{{ vector }}({{ x.load_at("x + (starts[i] + offset)", 4) }}) - {{ gemm.zero_point }};
        }
    }
}
{% endfor %}
#pragma unroll
for (int i = 0; i < {{ weight_loads }}; i++) {
    const int own = (item + i * {{ group_size }}) % {{ tile.slab * tile.columns // 4 }};
    const int place = {{ first }} + own / {{ tile.columns // 4 }}, column = own % {{ tile.columns // 4 }} * 4;
    next_weights[i] = 0;
    if ({{ "place < %d" % inner if has_tail and not in_fours else "true" }}) {
        next_weights[i] = convert_{{ vector }}({{ weights.load({gemm.group_axes: "group", (gemm.group_rank,): "panel",
            (gemm.group_rank + 1,): "column", weights_axes: "place"}, 4, gemm.group_rank + 1) }});
    }
}
{% endmacro %}

local {{ scalar }} x_slabs[2][{{ tile.slab * pitch }}] __attribute__((aligned(16)));
local {{ vector }} weight_slabs[2][{{ tile.slab * tile.columns // 4 }}];
{{ gather.find_tile(tile.rows, tile.columns) }}
const uint item = get_local_id(0);
const int own_row = item / {{ across }}, own_column = item % {{ across }};
int starts[{{ x_loads }}];
uint masks[{{ x_loads }}];
#pragma unroll
for (int i = 0; i < {{ x_loads }}; i++) {
    const int loaded = first_row + (item + i * {{ group_size }}) / {{ chunks }} % {{ tile.rows }};
    {{ gather.find_row("loaded", "starts[i]", "masks[i]", tile.rows) }}
}
{{ vector }} next_x[{{ x_loads }}], next_weights[{{ weight_loads }}];
{% for r in range(tile.own_rows) %}
{{ vector }} {% for c in range(tile.own_columns // 4) %}sum{{ r }}_{{ c }} = 0{{ ", " if not loop.last }}{% endfor %};
{% endfor %}
{% if weight_offset %}
int {{ numbered("total", tile.own_rows) | join(" = 0, ") }} = 0;
{% endif %}
{{ fetch(0) }}
#pragma unroll 1
for (int first = 0; first < {{ inner }}; first += {{ tile.slab }}) {
    const int side = first / {{ tile.slab }} & 1;
    #pragma unroll
    for (int i = 0; i < {{ x_loads }}; i++) {
        const uint own = item + i * {{ group_size }};
        if ({{ "own < %d" % (tile.rows * chunks) if tile.rows * chunks % group_size else "true" }}) {
            local {{ scalar }} *const to = x_slabs[side] + own % {{ chunks }} * {{ 4 * pitch }} + own / {{ chunks }};
            {% for k in range(4) %}to[{{ k * pitch }}] = next_x[i].s{{ k }}; {% endfor %}

        }
    }
    #pragma unroll
    for (int i = 0; i < {{ weight_loads }}; i++) {
        const uint own = item + i * {{ group_size }};
        {% set count = tile.slab * tile.columns // 4 %}
        if ({{ "own < %d" % count if count % group_size else "true" }}) weight_slabs[side][own] = next_weights[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (first + {{ tile.slab }} < {{ inner }}) {
        {{ fetch("first + %d" % tile.slab) }}
    }
    #pragma unroll{{ unrolling }}
    for (int k = 0; k < {{ tile.slab }}; k++) {
{% for c in range(tile.own_columns // 4) %}
        const {{ vector }} weight{{ c }} = weight_slabs[side][k * {{ tile.columns // 4 }} + own_column + {{ c * across }}];
{% endfor %}
{% for r in range(tile.own_rows) %}
{% if r % 4 == 0 %}
        const {{ vector }} seen{{ r // 4 }} = ((local {{ vector }} *)x_slabs[side])[k * {{ pitch // 4 }} + own_row + {{ r // 4 * down }}];
{% endif %}
{% set seen = "seen%d.s%d" % (r // 4, r % 4) %}
{% for c in range(tile.own_columns // 4) %}
{% for i in range(4) if in_fours %}
        sum{{ r }}_{{ c }}.s{{ i }} = dot_{{ x.type() }}s({{ seen }}, weight{{ c }}.s{{ i }}, sum{{ r }}_{{ c }}.s{{ i }});
{% else %}
        sum{{ r }}_{{ c }} += {{ seen }} * weight{{ c }};
{% endfor %}
{% endfor %}
{% if weight_offset %}
        total{{ r }} = dot_{{ x.type() }}s({{ seen }}, 0x01010101, total{{ r }});
{% endif %}
{% endfor %}
    }
}
const {{ vector }} sums[] = {
{% for r in range(tile.own_rows) %}
    {% for c in range(tile.own_columns // 4) %}sum{{ r }}_{{ c }}{{ " + total%d * %d" % (r, weight_offset) if weight_offset }}, {% endfor %}

{% endfor %}
};
#pragma unroll{{ unrolling }}
for (int r = 0; r < {{ tile.own_rows }}; r++) {
    const int row = first_row + (own_row + r / 4 * {{ down }}) * 4 + r % 4;
    if ({{ "row < %d" % gemm.rows if gemm.rows % tile.rows else "true" }}) {
        #pragma unroll
        for (int c = 0; c < {{ tile.own_columns // 4 }}; c++) {
            const {{ vector }} value = sums[r * {{ tile.own_columns // 4 }} + c];
            const int feature = panel * {{ tile.columns }} + (own_column + c * {{ across }}) * 4;
            {{ gather.finish("value", "row", "feature", 4, tile.columns) }}
        }
    }
}
