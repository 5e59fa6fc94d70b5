{# One work-item keeps the best k of a line in a heap, whose root is the worst of them. #}
{% extends "each_line.cl" %}
{% from "indexing.cl" import sort_key %}
{% block line %}
{% macro is_worse(key, place, other) -%}
({{ key }} < heap_keys[{{ other }}] || ({{ key }} == heap_keys[{{ other }}] && {{ place }} > heap_places[{{ other }}]))
{%- endmacro %}
{# Puts (key, place) into the subheap whose root is free. #}
{% macro sift_down(root, size) %}
int hole = {{ root }};
while (hole < {{ size }} / 2) {
    int child = 2 * hole + 1;
    if (child + 1 < {{ size }} && {{ is_worse("heap_keys[child + 1]", "heap_places[child + 1]", "child") }}) child++;
    if {{ is_worse("key", "place", "child") }} break;
    heap_keys[hole] = heap_keys[child];
    heap_places[hole] = heap_places[child];
    hole = child;
}
heap_keys[hole] = key;
heap_places[hole] = place;
{% endmacro %}
{% set read %}
const {{ x.type() }} element = {{ x.load({kept: "line", (along,): "place"}) }};
const {{ keys.type() }} key = {{ sort_key(x, "element", op.largest) }};
{% endset %}
global {{ keys.type() }} *const heap_keys = keys + line * {{ op.k }};
global int *const heap_places = places + line * {{ op.k }};
for (int place = {{ op.k - 1 }}; place >= 0; place--) {
    {{ read }}
    {{ sift_down("place", op.k) }}
}
for (int place = {{ op.k }}; place < {{ x.shape[along] }}; place++) {
    {{ read }}
    if (key <= heap_keys[0]) continue;
    {{ sift_down(0, op.k) }}
}
for (int rank = {{ op.k - 1 }}; rank >= 0; rank--) {
    const int worst = heap_places[0], place = heap_places[rank];
    const {{ keys.type() }} key = heap_keys[rank];
    {{ values.store(x.load({kept: "line", (along,): "worst"}), {kept: "line", (along,): "rank"}) }}
    {{ indices.store("worst", {kept: "line", (along,): "rank"}) }}
    {{ sift_down(0, "rank") }}
}
{% endblock %}
