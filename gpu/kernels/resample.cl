{% extends "each_element.cl" %}
{% block element %}
{{ result.type(width) }} value = 0;
int {{ numbered("from", index | length) | join(", ") }};
{% for place in index %}
from{{ loop.index0 }} = {{ place }};
{% endfor %}
{% for each, count in tap_counts.items() %}
for (int tap{{ each }} = i{{ each }} * {{ count }}; tap{{ each }} < (i{{ each }} + 1) * {{ count }}; tap{{ each }}++)
{% endfor %}
{
{% for each in tap_counts %}
    from{{ each }} = indices{{ each }}[tap{{ each }}];
{% endfor %}
    const {{ x.type(width) }} seen = {{ x.load(numbered("from", index | length), width, axis) }};
{% if weighted %}
    value += seen * ({% for each in weighted %}weights{{ each }}[tap{{ each }}]{{ " * " if not loop.last }}{% endfor %});
{% else %}
    value = seen;
{% endif %}
}
{% endblock %}
