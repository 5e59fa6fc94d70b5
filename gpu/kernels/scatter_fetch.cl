{% extends "each_element.cl" %}
{% block element %}
const int winner = {{ winners.load(index) }};
const {{ x.type() }} value = winner < 0 ? {{ x.load(index) }} : {{ updates.load(replaced(index, along, "winner")) }};
{% endblock %}
