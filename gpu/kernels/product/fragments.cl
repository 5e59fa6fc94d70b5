{#
The sums of a thread on tensor cores: in each of `bands` bands of rows, a quarter of the columns of two rows.
Features are shuffled on their way in, so that a thread ends with `run` neighbours.
#}
{% import "product/gather.cl" as gather with context %}
{% import "ptx.cl" as ptx with context %}

{% macro declare(bands, columns) %}
{% for band in range(bands) %}
float {{ numbered("sum%d_" % band, columns // 2) | join(" = 0, ") }} = 0;
{{ ptx.settle(numbered("sum%d_" % band, columns // 2)) if target.family == "wgmma" }}
{% endfor %}
{% endmacro %}

{# In what follows, the warp's first band starts at row `top` and column `left` of the tile, and the others
are `apart` rows on. Rows and features past the end repeat the last. #}
{% macro clamped(place, size, last, tile_size) -%}
{{ "MINIMUM((int)(%s), %d)" % (place, last) if size % tile_size else place }}
{%- endmacro %}

{# Brings what the fused ops will read, such as a residual, as far as the second-level cache. #}
{% macro prefetch(bands, columns, top, left, apart) %}
{% for fused in result.inputs.values() if fused.view.storage.constant is none and fused.strides[-1] == 1 %}
#pragma unroll
for (int i = 0; i < {{ 2 * bands }}; i++) {
    const int row = MINIMUM((int)(first_row + {{ top }} + i / 2 * {{ apart }} + i % 2 * 8 + lane / 4), {{ gemm.rows - 1 }});
    for (int column = lane % 4 * 32; column < {{ columns }}; column += 128) {
        const int feature = MINIMUM((int)(panel * {{ tile.columns }} + {{ left }} + column), {{ gemm.features - 1 }});
        asm volatile("prefetch.global.L2 [%0];" :: "l"({{ fused.name }} + ({{ fused.at(
            {gemm.group_axes: "group", gemm.row_axes: "row", (result.shape | length - 1,): "feature"}) }})));
    }
}
{% endfor %}
{% endmacro %}

{#
Several vectors are finished, with no branch, before any is stored: so their loads wait together, and not in
turn. They share their columns, so that a bias is read once and not kept for long.
#}
{% macro store(bands, columns, top, left, apart) %}
{% set is_early = result.can_finish_in_place and gemm.features % run == 0 %}
{% set last_axis = (result.shape | length - 1,) %}
{% set lines = range(2 * bands) %}
{% for line in lines %}
const int row{{ line }} = first_row + {{ top }} + {{ line // 2 * apart + line % 2 * 8 }} + lane / 4;
{% endfor %}
{% for spans in range(columns // (4 * run)) | batch(max(1, 2 // bands) * 8 // run) %}
{
{% for span in spans %}
    const int feature{{ span }} = panel * {{ tile.columns }} + {{ left }} + {{ span * 4 * run }} + lane % 4 * {{ run }};
{% for line in lines %}
{% set value = "value%d_%d" % (line, span) %}
    float{{ run }} {{ value }} = (float{{ run }})(
        {%- for i in range(run) %}sum{{ line // 2 }}_{{ span * 2 * run + i // 2 * 4 + line % 2 * 2 + i % 2 }}{{ ", " if not loop.last }}{% endfor %});
{% if is_early %}
    {{ result.finish(value, {gemm.group_axes: "group",
        gemm.row_axes: clamped("row%d" % line, gemm.rows, gemm.rows - 1, tile.rows),
        last_axis: clamped("feature%d" % span, gemm.features, gemm.features - run, tile.columns)}, run) }}
{% endif %}
{% endfor %}
{% endfor %}
{% for span in spans if is_early and result.inputs %}
{% for line in lines %}
    {   // or the compiler would move the loads into the branches below
        float {% for i in range(run) %}part{{ i }} = value{{ line }}_{{ span }}.s{{ i }}{{ ", " if not loop.last }}{% endfor %};
        {{ ptx.settle(numbered("part", run)) }}
        value{{ line }}_{{ span }} = (float{{ run }})({{ numbered("part", run) | join(", ") }});
    }
{% endfor %}
{% endfor %}
{% for line in lines %}
    if ({{ "row%d < %d" % (line, gemm.rows) if gemm.rows % tile.rows else "true" }}) {
{% for span in spans %}
{% set value, row, feature = "value%d_%d" % (line, span), "row%d" % line, "feature%d" % span %}
{% if is_early %}
        if ({{ "%s < %d" % (feature, gemm.features) if gemm.features % tile.columns else "true" }}) {
            {{ y.store(value, {gemm.group_axes: "group", gemm.row_axes: row, last_axis: feature}, run) }}
        }
{% else %}
        {{ gather.finish(value, row, feature, run, tile.columns) }}
{% endif %}
{% endfor %}
    }
{% endfor %}
}
{% endfor %}
{% endmacro %}
