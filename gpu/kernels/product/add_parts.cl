{% extends "each_element.cl" %}
{% block element %}
{{ x.type(width) }} value = 0;
#pragma unroll
for (int part = 0; part < {{ x.shape[-1] }}; part++) value += {{ x.load(index + ["part"], width, axis) }};
{% endblock %}
