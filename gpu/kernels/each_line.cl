{#
A kernel extends this with a block `line`. It runs for each `member`, from 0 to `team`, of each `line`, which
counts through the axes `kept`. A team as large as a work-group is one work-group, and may use barriers.
#}
{% block declarations %}{% endblock %}
const int line = (uint)get_global_id(0) / {{ team }};
const int member = (uint)get_global_id(0) % {{ team }};
{% if team != group_size %}
if (line >= {{ lines }}) return;
{% endif %}
{% block line %}{% endblock %}
