{# Colour, rotation, crop, resize, padding and normalisation for a batch of rows of any sizes.
   A work-item makes `lanes` neighbouring pixels in each of `lines` lines. The structs mirror sampling.py. #}
{% set n = lanes if lanes > 1 else "" %}
{% macro each_lane(type, load) -%}
    ({{ type }}{{ n }})({% for lane in range(lanes) %}{{ load }}(p + at[{{ lane }}]){{ ", " if not loop.last }}{% endfor %})
{%- endmacro %}
typedef float{{ n }} floats;
typedef int{{ n }} ints;
#define TO_FLOATS convert_float{{ n }}
#define TO_INTS convert_int{{ n }}
{% if lanes > 1 %}
#define STORE(value, to) vstore{{ n }}(value, 0, to)
{% else %}
#define STORE(value, to) (*(to) = (value))
{% endif %}

typedef struct {
    int begin, end;
    float origin, step, low, high;
    int strides[3], shifts[3], counts[3];
} Axis;

typedef struct {
    Axis x, y;
    int offsets[3];
    int sample_bytes;
    float colour[3][4];
    float pad[3], gain[3], bias[3];
} Sampling;

typedef struct {
    uint block;  // where the picture starts in `pixels`, in blocks of {{ block_bytes }} bytes
    Sampling sampling;
} Row;

typedef struct __attribute__((packed)) { ushort value; } Unaligned;
#define BYTE(p) (*(p))
#define WORD(p) (((__global const Unaligned*)(p))->value)
#define LERP(a, b, weight) ((a) + ((b) - (a)) * (weight))
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define MOST(a, b) ((a) > (b) ? (a) : (b))

// The byte offset of the first of two neighbouring samples, and the weight of the second.
#define TAPS(F, I, axis, c, index, offset, weight) {                                              \
    F position = axis.origin + convert_##F(index) * axis.step;                                    \
    position = LEAST(MOST(position, (F)axis.low), (F)axis.high);                                  \
    I whole = convert_##I(position);                                                              \
    F sample = LERP(convert_##F(whole >> axis.shifts[c]), convert_##F((whole + 1) >> axis.shifts[c]), \
                    position - convert_##F(whole));                                               \
    I first = LEAST(convert_##I(sample), (I)MOST(axis.counts[c] - 2, 0));                         \
    offset = first * axis.strides[c];                                                             \
    weight = sample - convert_##F(first);                                                         \
}
#define NEXT(axis, c) (axis.counts[c] > 1 ? axis.strides[c] : 0)

// One component along one stored line, between the samples at `at` and those `next` bytes on.
inline __attribute__((always_inline))
floats along_line(__global const uchar* p, const uint* at, int next, floats weight, int sample_bytes) {
    ints left, right;
    if (sample_bytes == 2) {
        left = TO_INTS({{ each_lane("ushort", "WORD") }});
        p += next;
        right = TO_INTS({{ each_lane("ushort", "WORD") }});
{% if lanes > 1 %}
    } else if (next == 1) {  // upright planar 8-bit video: one load brings both samples
        ints both = TO_INTS({{ each_lane("ushort", "WORD") }});
        left = both & 255;
        right = both >> 8;
{% endif %}
    } else {
        left = TO_INTS({{ each_lane("uchar", "BYTE") }});
        p += next;
        right = TO_INTS({{ each_lane("uchar", "BYTE") }});
    }
    return LERP(TO_FLOATS(left), TO_FLOATS(right), weight);
}

inline __attribute__((always_inline))
void store_pixels(__global {{ type }}* row, const floats* values, int x, int y, int width, int height) {
{% set convert = "" if type in ("float", "half") else "convert_" ~ type ~ n ~ "_sat_rte" %}
{% if lanes > 1 and type != "half" and not channels_last %}
    if (x + {{ lanes }} <= width) {
    {% for c in range(channels) %}
        STORE({{ convert }}(values[{{ c }}]), row + ({{ c }} * height + y) * width + x);
    {% endfor %}
        return;
    }
{% endif %}
    {{ "float" if type == "half" else type }} lanes[{{ channels }}][{{ lanes }}];
{% for c in range(channels) %}
    STORE({{ convert }}(values[{{ c }}]), lanes[{{ c }}]);
{% endfor %}
    for (int lane = 0; lane < LEAST({{ lanes }}, width - x); lane++) {
{% for c in range(channels) %}
    {% set at = "(y * width + x + lane) * %d + %d" % (channels, c) if channels_last else "(%d * height + y) * width + x + lane" % c %}
    {% if type == "half" %}
        vstore_half(lanes[{{ c }}][lane], {{ at }}, row);
    {% else %}
        row[{{ at }}] = lanes[{{ c }}][lane];
    {% endif %}
{% endfor %}
    }
}

__kernel void preprocess(__global const uchar* restrict pixels, __global const Row* restrict rows,
                         __global {{ type }}* restrict input, int first_row, int width, int height) {
    const int x = get_global_id(0) * {{ lanes }}, top = get_global_id(1) * {{ lines }};
    if (x >= width || top >= height) return;
    const int row = first_row + get_global_id(2);
    __global const Sampling* s = &rows[row].sampling;
    pixels += (size_t)rows[row].block * {{ block_bytes }};
    input += (size_t)row * width * height * {{ channels }};

    const ints columns = x + (ints)({{ range(lanes) | join(", ") }});
    const ints shown = columns >= s->x.begin && columns < s->x.end;
    uint at[3][{{ lanes }}];
    floats across[3];
{% for c in range(3) %}
    {
        ints offset;
        TAPS(float{{ n }}, int{{ n }}, s->x, {{ c }}, columns, offset, across[{{ c }}])
        STORE(as_uint{{ n }}(offset), at[{{ c }}]);
    }
{% endfor %}

    for (int y = top; y < LEAST(top + {{ lines }}, height); y++) {
        floats values[{{ channels }}];
{% for c in range(channels) %}
        values[{{ c }}] = s->pad[{{ c }}];
{% endfor %}
        if (y >= s->y.begin && y < s->y.end && x + {{ lanes }} > s->x.begin && x < s->x.end) {
            floats samples[3];
            #pragma unroll {{ 1 if lanes > 1 else 3 }}
            for (int c = 0; c < 3; c++) {
                int offset;
                float down;
                TAPS(float, int, s->y, c, y, offset, down)
                __global const uchar* line = pixels + s->offsets[c] + offset;
                floats sum = along_line(line, at[c], NEXT(s->x, c), across[c], s->sample_bytes);
                if (down > 0.0f) {
                    line += NEXT(s->y, c);
                    sum += (along_line(line, at[c], NEXT(s->x, c), across[c], s->sample_bytes) - sum) * down;
                }
                samples[c] = sum;
            }
{% for c in range(channels) %}
            {
                __global const float* mix = s->colour[{{ c }}];
                floats level = mix[3] + mix[0] * samples[0] + mix[1] * samples[1] + mix[2] * samples[2];
                level = MOST(level, (floats)0.0f);
                values[{{ c }}] = shown ? LEAST(level, (floats)255.0f) : values[{{ c }}];
            }
{% endfor %}
        }
{% for c in range(channels) %}
        values[{{ c }}] = values[{{ c }}] * s->gain[{{ c }}] + s->bias[{{ c }}];
{% endfor %}
        store_pixels(input, values, x, y, width, height);
    }
}
