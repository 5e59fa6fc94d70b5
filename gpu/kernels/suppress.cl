{# Greedy suppression. One work-group serves one class of one image.

   It sorts the passing boxes, and goes down them with one box for each work-item. A box is tested against
   the kept ones that a grid finds near it, and then against the better ones of its own turn.

   Every loop ends on reading zeros: Mesa's llvmpipe runs them for its spare lanes too, which read nothing else. #}
{% set place = coordinates("get_group_id(0)", scores.shape[:3]) %}
const int frame = {{ place[0] }}, image = {{ place[1] }}, kind = {{ place[2] }};
const int me = get_local_id(0);
{% set row = ["frame", "image", "kind"] %}
{% set is_team = group_size > 1 %}
{% macro box(index) %}
(float4)({% for side in range(4) %}{{ boxes.load(row + [index, side]) }}{{ ", " if not loop.last }}{% endfor %})
{%- endmacro %}
{% macro label(index) %}{{ labels.load(row + [index]) if labels is defined else "0.0f" }}{% endmacro %}
{% macro meet() %}{{ "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);" if is_team }}{% endmacro %}
{# An integer that sorts as the float does. Float comparisons may flush the denormal that means "0 or more". #}
{% macro rank(value) %}(as_int({{ value }}) < 0 ? -(as_int({{ value }}) & INT_MAX) : as_int({{ value }})){% endmacro %}
{% macro unrank(value) %}({{ value }} < 0 ? -as_float(-{{ value }}) : as_float({{ value }})){% endmacro %}
{# The bounds are vectors because Oclgrind misreads scalar ones. #}
{% macro cell(point) %}clamp(convert_int2_sat(({{ point }} - origin) * scale), (int2)0, (int2){{ side - 1 }}){% endmacro %}
{# Sets `beaten` if the other box suppresses this work-item's. #}
{% macro compare(other_box, other_label) %}
if ({{ other_label }} == own_label) {
    #pragma OPENCL FP_CONTRACT OFF
    const float4 other = {{ other_box }};
    const float2 sides = fmax(fmin(own.hi, other.hi) - fmax(own.lo, other.lo), 0.0f);
    const float shared = sides.x * sides.y, other_area = (other.z - other.x) * (other.w - other.y);
    beaten = shared > 0 && shared / (other_area + size.x * size.y - shared) > limit;
}
{% endmacro %}

local int cells[{{ side * side }}];  // each cell's latest kept box, by its low corner and from 1; `links` has the earlier ones
{{ "local " if is_team }}int passing, bounds[4];
{% if is_team %}
enum { DROPPED, KEPT, OPEN };
local float4 turn_boxes[{{ group_size }}];
local float turn_labels[{{ group_size }}];
local int states[{{ group_size }}], unsettled;
{% endif %}
for (int at = me; at < {{ side * side }}; at += {{ group_size }}) cells[at] = 0;
if (me == 0) passing = 0, bounds[0] = bounds[1] = INT_MAX, bounds[2] = bounds[3] = -INT_MAX;
{{ meet() }}

// An entry is a score's rank above the complement of a box's index, so the largest is the best box.
for (int index = me; index < {{ scores.shape[3] }}; index += {{ group_size }}) {
    const float score = {{ scores.load(row + ["index"]) }};
    if (!isnan(score) && {{ rank("score") }} > {{ threshold_rank }}) {
        const int at = {{ "atomic_inc(&passing)" if is_team else "passing++" }};
        {{ entries.store("upsample(%s, ~(uint)index)" % rank("score"), row + [0, "at"]) }}
        for (int axis = 0; axis < 2; axis++) {
            const float corner = {{ boxes.load(row + ["index", "axis"]) }};
            if (!isfinite(corner)) continue;
            {% if is_team %}
            atomic_min(&bounds[axis], {{ rank("corner") }});
            atomic_max(&bounds[axis + 2], {{ rank("corner") }});
            {% else %}
            bounds[axis] = min(bounds[axis], {{ rank("corner") }});
            bounds[axis + 2] = max(bounds[axis + 2], {{ rank("corner") }});
            {% endif %}
        }
    }
}
{{ meet() }}
const int total = passing, share = (total + {{ group_size - 1 }}) / {{ group_size }};
const float2 origin = (float2)({{ unrank("bounds[0]") }}, {{ unrank("bounds[1]") }});
const float2 scale = {{ side }}.0f / ((float2)({{ unrank("bounds[2]") }}, {{ unrank("bounds[3]") }}) - origin);

// A merge sort between two copies. Each work-item searches for where its share of the output starts.
int from = 0;
{% macro entry(at) %}{{ entries.load(row + ["from", at]) }}{% endmacro %}
for (int run = 1; run < total; run *= 2, from = 1 - from) {
    for (int at = me * share, end = min(at + share, total); at < end;) {
        const int start = at & -2 * run, middle = min(start + run, total), stop = min(middle + run, total);
        int left = max(start, at - (stop - middle));
        for (int high = min(at, middle); left < high;) {
            const int guess = (left + high) / 2, rival = middle + at - guess - 1;
            if ({{ entry("guess") }} > {{ entry("rival") }}) left = guess + 1;
            else high = guess;
        }
        for (int right = middle + at - left; at < min(stop, end); at++) {
            const long a = left < middle ? {{ entry("left") }} : LONG_MIN;
            const long b = right < stop ? {{ entry("right") }} : LONG_MIN;
            {{ entries.store("max(a, b)", row + ["(1 - from)", "at"]) }}
            left += a > b, right += a < b;
        }
    }
    {{ meet() }}
}

float limit = {{ literal(op.iou_threshold, float32) }};
int count = 0;
for (int first = 0; first < total && count < {{ op.capacity }}; first += {{ group_size }}) {
    const int at = min(first + me, total - 1), index = ~(int){{ entry("at") }};
    const float4 own = {{ box("index") }};
    const float2 size = own.hi - own.lo;
    const float own_label = {{ label("index") }};
    bool beaten = first + me >= total;

    // An IoU above the limit bounds how far apart two low corners are.
    const float2 reach = size * (1.001f - limit);
    const int2 low = {{ cell("own.lo - reach / limit") }}, high = {{ cell("own.lo + reach") }};
    if ((high.x - low.x + 1) * (high.y - low.y + 1) > count) {
        for (int rival = 0; rival < count && !beaten; rival++) {
            const int other_index = {{ indices.load(row + ["rival"]) }};
            {{ compare(box("other_index"), label("other_index")) }}
        }
    } else {
        for (int y = low.y; y <= high.y; y++) {
            for (int x = low.x; x <= high.x; x++) {
                for (int rival = cells[y * {{ side }} + x]; rival && !beaten;) {
                    const int other_index = {{ indices.load(row + ["rival - 1"]) }};
                    {{ compare(box("other_index"), label("other_index")) }}
                    rival = {{ links.load(row + ["rival - 1"]) }};
                }
            }
        }
    }

    int before = 0, joining = !beaten;
    {% if is_team %}
    // A box waits at a better one that overlaps it, until that one's fate is known.
    const int members = min(total - first, {{ group_size }});
    int state = beaten ? DROPPED : OPEN;
    turn_boxes[me] = own, turn_labels[me] = own_label, states[me] = state;
    for (int rival = 0, goes_on = 1; goes_on;) {
        {{ meet() }}
        if (me == 0) unsettled = 0;
        for (; state == OPEN && rival < me; rival++) {
            beaten = false;
            if (states[rival] != DROPPED) {
                {{ compare("turn_boxes[rival]", "turn_labels[rival]") }}
            }
            if (beaten) break;
        }
        if (state == OPEN) state = rival == me ? KEPT : states[rival] == KEPT ? DROPPED : OPEN;
        {{ meet() }}
        states[me] = state;
        if (state == OPEN) atomic_or(&unsettled, 1);
        {{ meet() }}
        goes_on = unsettled;
    }
    beaten = state != KEPT, joining = 0;
    for (int rival = 0; rival < members; rival++) {
        before += rival < me && states[rival] == KEPT;
        joining += states[rival] == KEPT;
    }
    {% endif %}
    const int slot = count + before;
    if (!beaten && slot < {{ op.capacity }}) {
        const int2 home = {{ cell("own.lo") }};
        local int *latest = &cells[home.y * {{ side }} + home.x];
        {{ indices.store("index", row + ["slot"]) }}
        {{ kept.store(scores.load(row + ["index"]), row + ["slot"]) }}
        {{ links.store("atomic_xchg(latest, slot + 1)" if is_team else "*latest", row + ["slot"]) }}
        {{ "*latest = slot + 1;" if not is_team }}
    }
    count = min(count + joining, {{ op.capacity }});
    if (joining && limit > 0.5f) limit *= {{ literal(op.eta, float32) }};
    {{ meet() }}
}

for (int unused = count + me; unused < {{ op.capacity }}; unused += {{ group_size }}) {
    {{ indices.store("0", row + ["unused"]) }}
    {{ kept.store("-INFINITY", row + ["unused"]) }}
}
if (me == 0) {{ counts.store("count", row) }}
