{# A row's classes are spread over the `width` lanes of a vector, or over a `team` of work-items. #}
{% set n = width if width > 1 else "" %}
{% set rows, classes = scores.shape[0] * scores.shape[1], scores.shape[2] %}
{% set whole = classes - classes % width %}
{% macro keep_better(top, id, score, other_id, ints) %}
const {{ ints }} wins = {{ score }} > {{ top }} || ({{ score }} == {{ top }} && {{ other_id }} < {{ id }});
{{ top }} = wins ? {{ score }} : {{ top }};
{{ id }} = wins ? {{ other_id }} : {{ id }};
{% endmacro %}
const int item = get_local_id(0), member = item % {{ team }};
{% if turns > 1 %}
const int first = get_group_id(0) * {{ turns }};
for (int row = first; row < MINIMUM(first + {{ turns }}, {{ rows }}); row++) {
    const bool is_needed = true;
{% else %}
    // A spare team repeats the last row, because all must reach the barrier.
    const int wanted = (uint)get_global_id(0) / {{ team }};
    const bool is_needed = wanted < {{ rows }};
    const int row = is_needed ? wanted : {{ rows - 1 }};
{% endif %}
    float{{ n }} tops = -INFINITY;
    int{{ n }} ids = 0;
    for (int at = member * {{ width }}; at < {{ whole }}; at += {{ team * width }}) {
        const float{{ n }} score = {{ scores.load({(0, 1): "row", (2,): "at"}, width, 2) }};
        ids = score > tops ? at + (int{{ n }})({{ range(width) | join(", ") }}) : ids;
        tops = score > tops ? score : tops;
    }
{% for distance in (8, 4, 2, 1) if distance < width %}
    {% set turned %}s{% for i in range(width) %}{{ "%x" % ((i + distance) % width) }}{% endfor %}{% endset %}
    { {{ keep_better("tops", "ids", "tops." ~ turned, "ids." ~ turned, "int" ~ n) }} }
{% endfor %}
    float top = {{ lane("tops", width, 0) }};
    int id = {{ lane("ids", width, 0) }};
    for (int at = {{ whole }}; at < {{ classes }}; at++) {
        const float score = {{ scores.load({(0, 1): "row", (2,): "at"}) }};
        {{ keep_better("top", "id", "score", "at", "int") }}
    }
{% if team > 1 %}
    local float team_tops[{{ group_size }}];
    local int team_ids[{{ group_size }}];
    team_tops[item] = top;
    team_ids[item] = id;
    barrier(CLK_LOCAL_MEM_FENCE);
{% endif %}
    if (is_needed && member == 0) {
{% for other in range(1, team) %}
        { {{ keep_better("top", "id", "team_tops[item + %d]" % other, "team_ids[item + %d]" % other, "int") }} }
{% endfor %}
{% if factor is defined %}
        top *= {{ factor.load({(0, 1): "row"}) }};
{% endif %}
        top = {{ kept.load(["row / %d" % scores.shape[1], "id"]) }} ? top : -INFINITY;
        {{ best.store("top", {(0, 1): "row", (2,): 0}) }}
        {{ best.store("(float)id", {(0, 1): "row", (2,): 1}) }}
    }
{% if turns > 1 %}
}
{% endif %}
