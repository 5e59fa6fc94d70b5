{# The index is [frame, image, channel, query, point]. Each level has its map x and its grid. #}
{% extends "each_element.cl" %}
{% block element %}
{% set taps = 2 if op.mode == "linear" else 1 %}
{{ result.type(width) }} value = 0;
{% set earlier = namespace(points=0) %}
{% for level in range(levels) %}
{% set x, grid = operands["x%d" % level], operands["grid%d" % level] %}
{% if is_summed %}
#pragma unroll {{ 1 if target.is_cpu else 2 }}
for (int point = 0; point < {{ grid.shape[3] }}; point++) {
    const float share = {{ weights.load(["i0", "i1", 0, "i3", "point + %d" % earlier.points]) }};
{% set earlier.points = earlier.points + grid.shape[3] %}
{% else %}
{
    const int point = i4;
    const float share = 1.0f;
{% endif %}
{% for name, size in (("column", x.shape[4]), ("row", x.shape[3])) %}
{% set factor, offset = op.to_pixels(size) %}
{% set low, high = (0, size - 1) if op.padding == "border" else (-2, size + 1) %}
    float {{ name }} = {{ grid.load(["i0", "i1", "i3", "point", loop.index0]) }} * {{ factor }}f + {{ offset }}f;
    {{ name }} = {{ name }} > {{ low }} ? ({{ name }} < {{ high }} ? {{ name }} : {{ high }}) : {{ low }};  // as is NaN
    const int first_{{ name }} = {{ "(int)(%s + 2.0f) - 2" % name if taps == 2 else "(int)round_to_even1(%s)" % name }};
    const float past_{{ name }} = {{ "%s - first_%s" % (name, name) if taps == 2 else "0.0f" }};
{% endfor %}
{% for down in range(taps) %}
{% for across in range(taps) %}
    {
        const uint at_row = first_row + {{ down }}, at_column = first_column + {{ across }};
        const bool is_inside = at_row < {{ x.shape[3] }} && at_column < {{ x.shape[4] }};
        const float weight = ({{ "1.0f - " if not down }}past_row) * ({{ "1.0f - " if not across }}past_column);
        // Without a branch, all the taps are fetched at once.
        value += (is_inside ? share * weight : 0.0f)
            * {{ x.load(["i0", "i1", "i2", "is_inside ? at_row : 0", "is_inside ? at_column : 0"], width, 2) }};
    }
{% endfor %}
{% endfor %}
}
{% endfor %}
{% endblock %}
