{% extends "each_element.cl" %}
{# A loop over a bin's samples along one axis, each of which lies between two pixels of the map. #}
{% macro each_sample(name, side, bin, bins, pixels) %}
const float {{ name }}_low = box.s{{ side }};
const float {{ name }}_span = box.s{{ side + 2 }} - {{ name }}_low;
const float {{ name }}_bin = {{ name ~ "_span" if op.half_pixel else "fmax(%s_span, 1.0f)" % name }} / {{ bins }};
const float {{ name }}_start = {{ name }}_low + {{ bin }} * {{ name }}_bin;
const float {{ name }}_total = {{ op.sampling_ratio or "ceil(%s_bin)" % name }};
{% if op.sampling_ratio %}
const float {{ name }}_skipped = 0;
{% else %}
// However large the box, only the samples near the map cost time.
const float {{ name }}_skipped = fmax(floor((-1 - {{ name }}_start) * {{ name }}_total / {{ name }}_bin) - 1, 0.0f);
{% endif %}
for (int step = 0; step < {{ op.most_samples(pixels) }} && {{ name }}_skipped + step < {{ name }}_total; step++) {
    const float place = {{ name }}_start + ({{ name }}_skipped + step + 0.5f) * {{ name }}_bin / {{ name }}_total;
{% if not op.sampling_ratio %}
    if (place > {{ pixels }}) break;
{% endif %}
    if (!(place >= -1 && place <= {{ pixels }})) continue;
    const float inside = clamp(place, 0.0f, {{ pixels - 1 }}.0f);
    const int {{ name }}0 = min((int)inside, {{ pixels - 1 }}), {{ name }}1 = min({{ name }}0 + 1, {{ pixels - 1 }});
    const float {{ name }}_weight1 = inside - {{ name }}0, {{ name }}_weight0 = 1 - {{ name }}_weight1;
    {{ caller() }}
}
{% endmacro %}
{% block element %}
{% set type = x.type(width) %}
{{ type }} value = 0;
{
    // Rounding decides how many samples a bin has, and whether one is on the map.
    #pragma OPENCL FP_CONTRACT OFF
    const float4 box = (float4)({% for side in range(4) %}{{ boxes.load(["i0", "i1", side]) }}{{ ", " if not loop.last }}{% endfor %})
        * {{ literal(op.spatial_scale, float32) }} - {{ "0.5f" if op.half_pixel else "0.0f" }};
    const {{ images.type() }} given = {{ images.load(["i0", "i1"]) }};
    if (given >= 0 && given < {{ x.shape[1] }} && all(isfinite(box.hi - box.lo))) {
        const int image = given;
        {{ type }} pooled = {{ "-INFINITY" if op.mode == "max" else 0 }};
        float rows = 0, columns = 0;  // samples, those off the map included
        long seen = 0;
{% call each_sample("row", 1, "i3", op.size[0], x.shape[3]) %}
{% call each_sample("column", 0, "i4", op.size[1], x.shape[4]) %}
{% for down in (0, 1) %}
{% for across in (0, 1) %}
        {
            const {{ type }} term = row_weight{{ down }} * column_weight{{ across }}
                * {{ x.load(["i0", "image", "i2", "row%d" % down, "column%d" % across], width, 2) }};
            pooled = {{ "MAXIMUM(pooled, term)" if op.mode == "max" else "pooled + term" }};
        }
{% endfor %}
{% endfor %}
        seen++;
        rows = row_total;
        columns = column_total;
{% endcall %}
{% endcall %}
{% if op.mode == "max" %}
        if (seen) value = seen == rows * columns ? pooled : MAXIMUM(pooled, value);  // off the map lies 0
{% else %}
        if (seen) value = pooled / rows / columns;
{% endif %}
    }
}
{% endblock %}
