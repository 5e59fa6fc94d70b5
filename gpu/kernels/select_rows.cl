{#
One work-group serves a frame, and each work-item a run of its rows. A passing score is not negative, so its
bits sort as it does. On overflow the lowest key that stays is found four bits at a time (radix select).
#}
{% set length, capacity, columns = table0.shape[1], rows.shape[1], rows.shape[2] %}
{% macro each_key() %}
for (int row = begin; row < end; row++) {
    const float score = {{ table0.load(["frame", "row", 0]) }};
    const uint key = score >= {{ threshold }} ? (as_uint(score) & 0x7fffffff) + 1 : 0;
    {{ caller() }}
}
{% endmacro %}
const int frame = get_group_id(0), item = get_local_id(0);
const int begin = item * {{ ceil_div(length, group_size) }};
const int end = MINIMUM(begin + {{ ceil_div(length, group_size) }}, {{ length }});

// Rows whose key is above `cut` stay, and so do the first `ties` of those whose key equals it.
uint cut = 0;
int ties = 0;
{% if length > capacity %}
local int histogram[16];
bool overflows = true;
ties = {{ capacity }};
for (int shift = 28; shift >= 0; shift -= 4) {
    for (int digit = item; digit < 16; digit += {{ group_size }}) histogram[digit] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (overflows) {
        {% call each_key() %}
        if (key && (key ^ cut) >> shift < 16) {
            {{ ("atomic_inc(&%s)" if group_size > 1 else "%s++") % "histogram[key >> shift & 15]" }};
        }
        {% endcall %}
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (overflows) {
        int digit = 15;
        for (; digit >= 0 && histogram[digit] < ties; digit--) ties -= histogram[digit];
        overflows = digit >= 0;
        cut = overflows ? cut | (uint)digit << shift : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}
ties = overflows ? ties : 0;
{% endif %}

int2 before = 0;  // how many keys above the cut, and equal to it, come before this item's next row
{% if group_size > 1 %}
int2 own = 0;
{% call each_key() %}own += (int2)(key > cut, key == cut);{% endcall %}
local int2 sums[{{ group_size }}];
before = own;
for (int distance = 1; distance < {{ group_size }}; distance *= 2) {
    sums[item] = before;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item >= distance) before += sums[item - distance];
    barrier(CLK_LOCAL_MEM_FENCE);
}
sums[item] = before;
barrier(CLK_LOCAL_MEM_FENCE);
before -= own;
{% endif %}

{% call each_key() %}
const int place = before.x + MINIMUM(before.y, ties);
if ((key > cut || (key == cut && before.y < ties)) && place < {{ capacity }}) {
    {% for table, first in zip(tables, first_columns) %}
    for (int column = 0; column < {{ table.shape[2] }}; column++) {
        {{ rows.store(table.load(["frame", "row", "column"]), ["frame", "place", "%d + column" % first]) }}
    }
    {% endfor %}
}
before += (int2)(key > cut, key == cut);
{% endcall %}

const int2 counted = {{ "sums[%d]" % (group_size - 1) if group_size > 1 else "before" }};
const int total = counted.x + MINIMUM(counted.y, ties);
if (item == 0) {{ count.store("total", ["frame", 0]) }}
for (int at = total * {{ columns }} + item; at < {{ capacity * columns }}; at += {{ group_size }}) {
    {{ rows.store("0.0f", {(0,): "frame", (1, 2): "at"}) }}
}
