{% extends "each_element.cl" %}
{% from "indexing.cl" import checked_place %}
{% block element %}
{{ checked_place(indices, index, x.shape[along]) }}
{{ x.type(width) }} value = 0;
if (is_inside) value = {{ x.load(replaced(index, along, "place"), width, axis) }};
{% endblock %}
