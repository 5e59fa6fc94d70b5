{#
One round of a merge sort that drops all but the best k of each run. A run holds, in order, the best of `span`
neighbouring elements, and `ways` runs become one. Each work-item moves one entry: its rank in the new run is
its rank in its own, plus the entries of the others that come before it.
#}
{% extends "each_line.cl" %}
{% from "indexing.cl" import sort_key %}
{% block line %}
{% set length, room = x.shape[along], min(op.k, span) %}
{% set key_type = "int" if x.type() == "float" else x.type() %}
{% macro read_key(name, entry) %}
{% if span == 1 %}
const {{ x.type() }} {{ name }}_element = {{ x.load({kept: "line", (along,): entry}) }};
const {{ key_type }} {{ name }} = {{ sort_key(x, name ~ "_element", op.largest) }};
{% else %}
const {{ key_type }} {{ name }} = {{ keys.load(["line", entry]) }};
{% endif %}
{% endmacro %}
const int run = member / {{ room }}, first = run - run % {{ ways }};
int rank = member % {{ room }};
if (rank >= {{ length }} - run * {{ span }}) return;
{{ read_key("key", "member") }}
for (int other = first; other < min(first + {{ ways }}, {{ ceil_div(length, span) }}); other++) {
    int low = 0, high = other == run ? 0 : min({{ room }}, {{ length }} - other * {{ span }});
    while (low < high) {
        const int middle = low + (high - low) / 2;
        {{ read_key("rival", "other * %d + middle" % room) }}
        if (rival > key || (rival == key && other < run)) low = middle + 1;
        else high = middle;
    }
    rank += low;
    if (rank >= {{ op.k }}) return;
}
const int place = {{ "member" if span == 1 else places.load(["line", "member"]) }};
{% if span * ways >= length %}
{{ values.store(x.load({kept: "line", (along,): "place"}), {kept: "line", (along,): "rank"}) }}
{{ indices.store("place", {kept: "line", (along,): "rank"}) }}
{% else %}
const int entry = run / {{ ways }} * {{ min(op.k, span * ways) }} + rank;
{{ merged_keys.store("key", ["line", "entry"]) }}
{{ merged_places.store("place", ["line", "entry"]) }}
{% endif %}
{% endblock %}
