{#
A row is the elements along the axes `reduced`, and a team of work-items shares one. A vector either runs
along its row, or holds `across` neighbouring rows. A short row is `held` in registers between its passes.
#}
{% set type = x.type(width) %}
{% set step = team * width // across %}
{% set teams = group_size // team %}
{% set index = {kept: "row", reduced: "at"} %}

{% macro combined(reduction, a, b) -%}
{{ {"max": "MAXIMUM(%s, %s)", "min": "MINIMUM(%s, %s)", "prod": "%s * %s", "sum": "%s + %s"}[reduction] % (a, b) }}
{%- endmacro %}

{# Runs its caller for each `element` of this member, which is `at` that place of the row. #}
{% macro each_element(fetches=not held) %}
{{ "#pragma unroll" if held }}
for (int i = 0; i < {{ ceil_div(length, step) }}; i++) {
    const int at = member * {{ width // across }} + i * {{ step }};
    if ({{ "at < %d" % length if length % step else "true" }}) {
        const {{ type }} element = {{ x.load(index, width, axis) if fetches else "elements[i]" }};
        {{ caller() }}
    }
}
{% endmacro %}

{# Defines `name`: the reduction of `term`, which may use `element` and `at`, over the row. #}
{% macro fold(name, reduction, term="element", type=x.type(width), identity=identities[reduction]) %}
{{ type }} {{ name }} = {{ identity }};
{% if held %}
{% call each_element() %}
    const {{ type }} term = {{ term }};
    {{ name }} = {{ combined(reduction, name, "term") }};
{% endcall %}
{% else %}
// Two levels keep the rounding error of a long sum small.
for (int start = member * {{ width // across }}; start < {{ length }}; start += {{ step * 256 }}) {
    {{ type }} part = {{ identity }};
    {{ "#pragma unroll 4" if not target.is_cpu }}
    for (int at = start; at < MINIMUM(start + {{ step * 256 }}, {{ length }}); at += {{ step }}) {
        const {{ x.type(width) }} element = {{ x.load(index, width, axis) }};
        const {{ type }} term = {{ term }};
        part = {{ combined(reduction, "part", "term") }};
    }
    {{ name }} = {{ combined(reduction, name, "part") }};
}
{% endif %}
{% for distance in (8, 4, 2, 1) if distance < width // across %}
{
    const {{ type }} other = {{ name }}.s{% for i in range(width) %}{{ "%x" % ((i + distance) % width) }}{% endfor %};
    {{ name }} = {{ combined(reduction, name, "other") }};
}
{% endfor %}
{% if shuffles %}
{
    float own = {{ lane(name, width, 0) }};
    #pragma unroll
    for (int distance = {{ team // 2 }}; distance; distance /= 2) {
        const float other = from_lane(own, distance);
        own = {{ combined(reduction, "own", "other") }};
    }
    {{ name }} = own;
}
{% elif team > 1 %}
{% set apart = 1 if members_are_neighbours else teams %}
local {{ type }} *const {{ name }}_parts = (local {{ type }} *)scratch;
barrier(CLK_LOCAL_MEM_FENCE);  // the last fold's result has been read
{{ name }}_parts[item] = {{ name }};
barrier(CLK_LOCAL_MEM_FENCE);
for (int distance = {{ team // 2 }}; distance; distance /= 2) {
    if (member < distance) {
        const {{ type }} other = {{ name }}_parts[item + distance * {{ apart }}];
        {{ name }}_parts[item] = {{ name }} = {{ combined(reduction, name, "other") }};
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}
{{ name }} = {{ name }}_parts[item - member * {{ apart }}];
{% endif %}
{% endmacro %}

{% macro store_each(expression) %}
if (is_needed) {
{% call each_element() %}
    const {{ type }} value = {{ expression }};
    {{ result.store("value", index, width, axis) }}
{% endcall %}
}
{% endmacro %}

{% macro store_one(expression) %}
if (is_needed && member == 0) {
    const {{ result.type(across) }} value = {{ expression }};
    {{ result.store("value", {kept: "row"}, across, axis) }}
}
{% endmacro %}

const int item = get_local_id(0);
const int member = item {{ "%" if members_are_neighbours else "/" }} {{ team if members_are_neighbours else teams }};
const int own_team = item {{ "/" if members_are_neighbours else "%" }} {{ team if members_are_neighbours else teams }};
{% if turns > 1 %}
for (int turn = 0; turn < {{ turns }}; turn++) {
    const int wanted = (get_group_id(0) * {{ turns }} + turn) * {{ across }};
{% else %}
    const int wanted = (get_group_id(0) * {{ teams }} + own_team) * {{ across }};
{% endif %}
    // A spare team repeats the last row, because all must reach the barriers.
    const bool is_needed = wanted < {{ rows }};
    const int row = is_needed ? wanted : {{ rows - across }};
{% if held %}
    {{ type }} elements[{{ ceil_div(length, step) }}];
    {% call each_element(fetches=true) %}elements[i] = element;{% endcall %}
{% endif %}
{% if op.kind in ("ArgMax", "ArgMin") %}
    {{ fold("extreme", op.reduction) }}
    {{ fold("place", "min", "element == extreme || element != element ? at : INT_MAX", "int", "INT_MAX") }}
    {{ store_one("place") }}
{% elif op.kind == "Softmax" %}
    {{ fold("highest", "max") }}
    {% set power = "quick_exp%d(element - highest)" % width %}
    {% if op.log %}
    // Leaving the 1 out of the sum keeps the digits of a result near 0.
    {{ fold("rest", "sum", "element < highest ? %s : (%s)(0)" % (power, type)) }}
    {{ fold("ties", "sum", "element < highest ? (%s)(0) : %s" % (type, power)) }}
    const {{ type }} offset = log1p(rest + (ties - 1.0f));
    {{ store_each("element - highest - offset") }}
    {% else %}
    {{ fold("total", "sum", power) }}
    const {{ type }} scale = 1.0f / {{ lane("total", width, 0, across) }};
    {{ store_each(power ~ " * scale") }}
    {% endif %}
{% elif op.kind == "Standardize" %}
    {{ fold("total", "sum") if op.centred }}
    const {{ type }} mean = {{ "%s / %d.0f" % (lane("total", width, 0, across), length) if op.centred else "0.0f" }};
    {{ fold("squares", "sum", "(element - mean) * (element - mean)") }}
    const {{ type }} scale = 1.0f / sqrt({{ lane("squares", width, 0, across) }} / {{ length }}.0f + {{ epsilon }});
    {{ store_each("(element - mean) * scale") }}
{% elif op.reduction == "mean" %}
    {{ fold("total", "sum") }}
    {{ store_one("%s / %d.0f" % (lane("total", width, 0, across), length)) }}
{% else %}
    {{ fold("total", op.reduction) }}
    {{ store_one(lane("total", width, 0, across)) }}
{% endif %}
{% if turns > 1 %}
}
{% endif %}
