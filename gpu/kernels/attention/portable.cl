{#
A vector holds four rows. `across` work-items share them: each takes four keys of a block for the scores, and
then `vectors` times four columns for the sums. The weights pass from one to the other through local memory,
where they take the place of the queries, as the values take that of the keys.
#}
{% import "attention/heads.cl" as common with context %}
{% set down, block = rows // 4, 4 * across %}
{% set pitch = columns + 4 %}
{# Mesa unrolls these loops whole, and llvmpipe then takes a minute to compile them. #}
{% set rolled = "" if target.limits.is_gpu else "#pragma unroll 1" %}
local float4 by_row[{{ max(slab, block) }}][{{ down + 1 }}], tops[{{ across }}][{{ down }}];
local float4 by_column[{{ max(slab, block) }}][{{ pitch // 4 }}];
{{ common.find_tile() }}
const uint item = get_local_id(0), own_row = item / {{ across }}, member = item % {{ across }};
float4 highest = -FLT_MAX, total = 0, sums[{{ 4 * vectors }}];
#pragma unroll
for (int c = 0; c < {{ 4 * vectors }}; c++) sums[c] = 0;
#pragma unroll 1
for (int first_key = 0; first_key < {{ heads.length }}; first_key += {{ block }}) {
    float4 scores[4] = {(float4)(0.0f), (float4)(0.0f), (float4)(0.0f), (float4)(0.0f)};
    #pragma unroll 1
    for (int first = 0; first < {{ heads.depth }}; first += {{ slab }}) {
        barrier(CLK_LOCAL_MEM_FENCE);
{% for x, slabs, start, count, size in ((queries, "by_row", "first_row", rows, heads.rows), (keys, "by_column", "first_key", block, heads.length)) %}
        {{ rolled }}
        for (uint at = item; at < {{ count * slab }}; at += {{ group_size }}) {
            const int line = at / {{ slab }}, k = at % {{ slab }};
            ((local float *){{ slabs }}[k])[line] = first + k >= {{ heads.depth }} ? 0.0f
                : {{ x.load(heads.index(common.within(start ~ " + line", size), "first + k")) }};
        }
{% endfor %}
        barrier(CLK_LOCAL_MEM_FENCE);
        {{ rolled }}
        for (int k = 0; k < {{ slab }}; k++) {
            const float4 asked = by_row[k][own_row], offered = by_column[k][member];
            {% for i in range(4) %}scores[{{ i }}] += asked * offered.s{{ i }}; {% endfor %}

        }
    }
    float4 top = highest;
    #pragma unroll
    for (int i = 0; i < 4; i++) {
        const int key = first_key + member * 4 + i;
        scores[i] = scores[i] * {{ scale }} + ({{ common.biases("first_row + own_row * 4", "key", 4, -2) }});
        if (key >= {{ heads.length }}) scores[i] = -INFINITY;
        top = fmax(top, scores[i]);
    }
    tops[member][own_row] = top;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int other = 0; other < {{ across }}; other++) top = fmax(top, tops[other][own_row]);
    const float4 fade = quick_exp4(highest - top);
    highest = top;
    total *= fade;
    #pragma unroll
    for (int i = 0; i < 4; i++) {
        const float4 weight = quick_exp4(scores[i] - highest);
        total += weight;
        by_row[member * 4 + i][own_row] = weight;
    }
    {{ rolled }}
    for (uint at = item; at < {{ block * columns }}; at += {{ group_size }}) {
        const int key = at / {{ columns }}, column = at % {{ columns }};
        ((local float *)by_column[key])[column] = {{ values.load(heads.index(
            common.within("first_key + key", heads.length), common.within("first_column + column", heads.columns))) }};
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma unroll
    for (int c = 0; c < {{ 4 * vectors }}; c++) sums[c] *= fade;
    {{ rolled }}
    for (int key = 0; key < {{ block }}; key++) {
        const float4 weight = by_row[key][own_row];
{% for v in range(vectors) %}
        const float4 offered{{ v }} = by_column[key][member + {{ v * across }}];
        {% for i in range(4) %}sums[{{ 4 * v + i }}] += weight * offered{{ v }}.s{{ i }}; {% endfor %}

{% endfor %}
    }
}
tops[member][own_row] = total;
barrier(CLK_LOCAL_MEM_FENCE);
total = 0;
for (int other = 0; other < {{ across }}; other++) total += tops[other][own_row];
#pragma unroll
for (int c = 0; c < {{ 4 * vectors }}; c++) sums[c] = {{ common.averaged("sums[c]", "total", "float4") }};
{% for r in range(4) %}
if (first_row + own_row * 4 + {{ r }} < {{ heads.rows }}) {
    #pragma unroll
    for (int v = 0; v < {{ vectors }}; v++) {
        const float4 value = (float4)({% for i in range(4) %}sums[4 * v + {{ i }}].s{{ r }}{{ ", " if not loop.last }}{% endfor %});
        const int row = first_row + own_row * 4 + {{ r }}, column = first_column + (member + v * {{ across }}) * 4;
        {{ result.store_clipped("value", heads.index("row", "column"), 4) }}
    }
}
{% endfor %}
