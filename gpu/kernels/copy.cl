{% extends "each_element.cl" %}
{% block element %}
const {{ x.type(width) }} value = {{ x.load(index, width, axis) }};
{% endblock %}
