{# Greedy suppression. One work-group serves one class of one image, and keeps one box in each round.

   Each work-item has a private list of the boxes that still wait. In a round it drops those that the last
   kept box suppresses, and offers its best. An entry holds a score's rank above the complement of a box's
   index, so the largest entry is the best box. Ranks are integers because float comparisons may flush the
   denormal threshold that stands for "0 or more". #}
{% set place = coordinates("get_group_id(0)", scores.shape[:3]) %}
const int frame = {{ place[0] }}, image = {{ place[1] }}, kind = {{ place[2] }};
const int me = get_local_id(0);
{% set row = ["frame", "image", "kind"] %}
{% macro box(index) %}
(float4)({% for side in range(4) %}{{ boxes.load(row + [index, side]) }}{{ ", " if not loop.last }}{% endfor %})
{%- endmacro %}
{% if group_size > 1 %}
local long offers[{{ group_size }}], finalists[{{ finalists }}];
{% endif %}

int end = me;
long offer = LONG_MIN;
for (int index = me; index < {{ scores.shape[3] }}; index += {{ group_size }}) {
    const float score = {{ scores.load(row + ["index"]) }};
    const int rank = as_int(score) < 0 ? -(as_int(score) & INT_MAX) : as_int(score);
    if (!isnan(score) && rank > {{ threshold_rank }}) {
        const long entry = upsample(rank, ~(uint)index);
        {{ waiting.store("entry", row + ["end"]) }}
        {% if op.eta < 1 %}
        {{ overlaps.store("0.0f", row + ["end"]) }}
        {% endif %}
        offer = max(offer, entry);
        end += {{ group_size }};
    }
}

float limit = {{ literal(op.iou_threshold, float32) }};
int count = 0;
while (true) {
    long best = offer;
    {% if group_size > 1 %}
    offers[me] = offer;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (me < {{ finalists }}) {
        for (int other = me; other < {{ group_size }}; other += {{ finalists }}) best = max(best, offers[other]);
        finalists[me] = best;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int other = 0; other < {{ finalists }}; other++) best = max(best, finalists[other]);
    {% endif %}
    if (best == LONG_MIN || count == {{ op.capacity }}) break;

    const int chosen = ~(int)best;
    if (me == 0) {
        {{ indices.store("chosen", row + ["count"]) }}
        {{ kept.store(scores.load(row + ["chosen"]), row + ["count"]) }}
    }
    count++;
    if (limit > 0.5f) limit *= {{ literal(op.eta, float32) }};
    const float4 a = {{ box("chosen") }};
    const float area = (a.z - a.x) * (a.w - a.y);
    const int old_end = end;
    end = me;
    offer = LONG_MIN;
    for (int slot = me; slot < old_end; slot += {{ group_size }}) {
        #pragma OPENCL FP_CONTRACT OFF
        const long entry = {{ waiting.load(row + ["slot"]) }};
        const int index = ~(int)entry;
        const float4 b = {{ box("index") }};
        const float2 sides = fmax(fmin(a.hi, b.hi) - fmax(a.lo, b.lo), 0.0f);
        const float shared = sides.x * sides.y;
        float overlap = shared > 0 ? shared / (area + (b.z - b.x) * (b.w - b.y) - shared) : 0.0f;
        {% if labels is defined %}
        if ({{ labels.load(row + ["index"]) }} != {{ labels.load(row + ["chosen"]) }}) overlap = 0.0f;
        {% endif %}
        {% if op.eta < 1 %}
        overlap = fmax(overlap, {{ overlaps.load(row + ["slot"]) }});  // a falling limit may catch an old overlap
        {% endif %}
        if (entry == best || overlap > limit) continue;
        {{ waiting.store("entry", row + ["end"]) }}
        {% if op.eta < 1 %}
        {{ overlaps.store("overlap", row + ["end"]) }}
        {% endif %}
        offer = max(offer, entry);
        end += {{ group_size }};
    }
}

for (int unused = count + me; unused < {{ op.capacity }}; unused += {{ group_size }}) {
    {{ indices.store("0", row + ["unused"]) }}
    {{ kept.store("-INFINITY", row + ["unused"]) }}
}
if (me == 0) {{ counts.store("count", row) }}
