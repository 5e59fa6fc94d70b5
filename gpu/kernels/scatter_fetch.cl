{% extends "each_element.cl" %}
{% block element %}
const int winner = {{ winners.load(index) }};
// In a frame past the end of a partial batch, the winner is whatever the memory held.
const bool is_updated = (uint)winner < {{ updates.shape[along] }};
const {{ x.type() }} value = is_updated ? {{ updates.load(replaced(index, along, "winner")) }} : {{ x.load(index) }};
{% endblock %}
