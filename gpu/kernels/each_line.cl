{#
A kernel extends this with a block `line`. It runs for each `member`, from 0 to `team`, of each `line`, which
counts through the axes `kept`. A team as large as a work-group is one work-group, and may use barriers.
No work-group reaches into the next frame, whose scratch an earlier kernel may have left unwritten.
#}
{% block declarations %}{% endblock %}
const uint item = (uint)get_group_id(0) % {{ groups_per_frame }} * {{ group_size }} + get_local_id(0);
{% if team != group_size %}
if (item >= {{ lines_per_frame * team }}) return;
{% endif %}
const int line = (uint)get_group_id(0) / {{ groups_per_frame }} * {{ lines_per_frame }} + item / {{ team }};
const int member = item % {{ team }};
{% block line %}{% endblock %}
