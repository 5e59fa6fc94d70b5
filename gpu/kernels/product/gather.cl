{#
What every family needs to read windows in place. A row has a mask with one bit for each place of the window
along each padded axis, set if that place is inside x. A place is read if the row has every bit that it needs.
#}

{% macro find_tile(rows, columns, number="get_group_id(0)") %}
{% set row_tiles, column_tiles = ceil_div(gemm.rows, rows), ceil_div(gemm.features, columns) %}
{% if gemm.frames_are_groups %}
{% set group, row, column = coordinates(number, [gemm.groups, row_tiles, column_tiles]) %}
{% else %}
{% set row, group, column = coordinates(number, [row_tiles, gemm.groups, column_tiles]) %}
{% endif %}
const int group = {{ group }}, first_row = {{ row }} * {{ rows }}, panel = {{ column }};
{% endmacro %}

{# Sets `start` and `mask`. A row past the end has the start of the last one, and lacks bit 30. #}
{% macro find_row(row, start, mask, rows) %}
{
    const int row = MINIMUM({{ row }}, {{ gemm.rows - 1 }});
    {{ start }} = {{ x.at({gemm.group_axes: "group", gemm.row_axes: "row"}) }};
    {{ mask }} = {{ "%s < %d ? 1u << 30 : 0u" % (row, gemm.rows) if gemm.rows % rows else "1u << 30" }};
{% for edge in gemm.edges %}
{% set position = coordinates("row", picked(x.shape, gemm.row_axes))[edge.position_axis] %}
{% set first_bit = gemm.edges[:loop.index0] | sum("taps") %}
    #pragma unroll
    for (int tap = 0; tap < {{ edge.taps }}; tap++) {
        const uint at = {{ position }} * {{ edge.stride }} + tap * {{ edge.dilation }} - {{ edge.before }};
        {{ mask }} |= (at < {{ edge.size }} ? 1u : 0u) << ({{ first_bit }} + tap);
    }
{% endfor %}
}
{% endmacro %}

{# Defines `offset` and `needs` for a place along the inner axes. No row has what one past the end needs. #}
{% macro find_place(place, may_be_past_end) %}
const int offset = {{ x.at({gemm.inner_axes: place}) }};
const uint needs = {{ "(%s >= %d ? 1u << 31 : 1u << 30)" % (place, gemm.inner) if may_be_past_end else "1u << 30" }}
{% for edge in gemm.edges %}
{% set tap = coordinates(place, picked(x.shape, gemm.inner_axes))[edge.tap_axis] %}
    | 1u << ({{ gemm.edges[:loop.index0] | sum("taps") }} + {{ tap }})
{% endfor %}
;
{% endmacro %}

{# Finishes and stores the variable `value`. Tiles are `columns` wide. #}
{% macro finish(value, row, feature, width, columns) %}
{% set index = {gemm.group_axes: "group", gemm.row_axes: row, (result.shape | length - 1,): feature} %}
{{ (result.store_clipped if gemm.features % columns else result.store)(value, index, width) }}
{% endmacro %}
