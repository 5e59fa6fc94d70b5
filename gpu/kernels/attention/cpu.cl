{#
Both products keep `tile` keys or columns, times `vectors` vectors of queries, in registers. A work-item takes
`sweep` such bands of queries. It copies each block of keys and values once for them all: their rows lie far
apart, often in the same few sets of the cache.
#}
{% import "attention/heads.cl" as common with context %}
{% set vector = "float%d" % width %}
{% set padded = ceil_div(columns, tile) * tile %}
{% set band_rows = vectors * width %}
{% set is_deep = slab < heads.depth %}
{# Whether the first product gives the final scores. #}
{% set are_final = not is_deep and not heads.biases %}
{% macro each_vector() %}
#pragma unroll
for (int v = 0; v < {{ vectors }}; v++)
{% endmacro %}
{% macro each_sum() %}
#pragma unroll
for (int t = 0; t < {{ tile }}; t++)
{{ each_vector() }}
{% endmacro %}
{% macro each_band() %}
#pragma unroll 1
for (int band = 0; band < MINIMUM({{ sweep }}, ({{ heads.rows + band_rows - 1 }} - first_row) / {{ band_rows }}); band++)
{% endmacro %}
{% macro fetch_queries(first) %}
for (int row = 0; row < {{ band_rows }}; row++) {
    const int at = {{ common.within("first_row + band * %d + row" % band_rows, heads.rows) }};
    #pragma clang loop vectorize(disable)
    for (int k = 0; k < MINIMUM({{ slab }}, {{ heads.depth }} - {{ first }}); k++) {
        ((float *)asked[band][k])[row] = {{ scale }} * {{ queries.load(heads.index("at", "%s + k" % first)) }};
    }
}
{% endmacro %}
{% macro fetch_block(to, operand, first, count) %}
#pragma unroll 1
for (int key = 0; key < {{ block }}; key++) {
    const int at = {{ common.within("first_key + key", heads.length) }};
    for (int k = 0; k < MINIMUM({{ count }}, {{ operand.shape[-1] }} - {{ first }}); k++) {
        {{ to }}[key][k] = {{ operand.load(heads.index("at", "%s + k" % first)) }};
    }
}
{% endmacro %}
{{ common.find_tile() }}
{{ vector }} asked[{{ sweep }}][{{ slab }}][{{ vectors }}], sums[{{ sweep }}][{{ padded }}][{{ vectors }}];
{{ vector }} highest[{{ sweep }}][{{ vectors }}], total[{{ sweep }}][{{ vectors }}];
{{ vector }} scores[{{ block }}][{{ vectors }}], fade[{{ vectors }}], own[{{ tile }}][{{ vectors }}];
float key_block[{{ block }}][{{ slab }}], value_block[{{ block }}][{{ padded }}] = { {0} };
{{ each_band() }} {
    {{ each_vector() }} {
        highest[band][v] = -FLT_MAX;
        total[band][v] = 0;
        for (int column = 0; column < {{ padded }}; column++) sums[band][column][v] = 0;
    }
    {{ fetch_queries(0) if not is_deep }}
}
#pragma unroll 1
for (int first_key = 0; first_key < {{ heads.length }}; first_key += {{ block }}) {
    const int count = MINIMUM({{ block }}, {{ heads.length }} - first_key);
    {{ fetch_block("key_block", keys, 0, slab) if not is_deep }}
    {{ fetch_block("value_block", values, "first_column", columns) }}
    {{ each_band() }} {
        {{ vector }} top[{{ vectors }}], added[{{ vectors }}];
        {{ each_vector() }} top[v] = highest[band][v];
        #pragma unroll 1
        for (int first = 0; first < {{ heads.depth }}; first += {{ slab }}) {
            {{ fetch_queries("first") ~ fetch_block("key_block", keys, "first", slab) if is_deep }}
            #pragma unroll 1
            for (long key = 0; key < count; key += {{ tile }}) {
                {{ each_sum() }} own[t][v] = {{ "first ? scores[key + t][v] : " if is_deep }}({{ vector }})(0.0f);
                #pragma unroll 2
                for (long k = 0; k < MINIMUM({{ slab }}, {{ heads.depth }} - first); k++) {
                    {{ each_sum() }} own[t][v] += asked[band][k][v] * key_block[key + t][k];
                }
                {{ each_sum() }} scores[key + t][v] = own[t][v];
{% if are_final %}
                {{ each_sum() }} top[v] = top[v] < own[t][v] ? own[t][v] : top[v];
{% endif %}
            }
        }
{% if not are_final %}
        #pragma unroll 1
        for (int key = 0; key < count; key++) {
            {{ each_vector() }} {
{% if heads.biases %}
                scores[key][v] += {{ common.biases("first_row + band * %d + v * %d" % (band_rows, width), "first_key + key", width, -2) }};
{% endif %}
                top[v] = top[v] < scores[key][v] ? scores[key][v] : top[v];
            }
        }
{% endif %}
        {{ each_vector() }} {
            fade[v] = quick_exp{{ width }}(highest[band][v] - top[v]);
            highest[band][v] = top[v];
            added[v] = total[band][v] * fade[v];
        }
        #pragma unroll 1
        for (int key = 0; key < count; key++) {
            {{ each_vector() }} added[v] += scores[key][v] = quick_exp{{ width }}(scores[key][v] - top[v]);
        }
        {{ each_vector() }} total[band][v] = added[v];
        #pragma unroll 1
        for (long column = 0; column < {{ columns }}; column += {{ tile }}) {
            {{ each_sum() }} own[t][v] = sums[band][column + t][v] * fade[v];
            #pragma unroll 2
            for (long key = 0; key < count; key++) {
                {{ each_sum() }} own[t][v] += scores[key][v] * value_block[key][column + t];
            }
            {{ each_sum() }} sums[band][column + t][v] = own[t][v];
        }
    }
}
{{ each_band() }} {
    for (int column = 0; column < {{ columns }}; column++) {
        {{ each_vector() }} sums[band][column][v] = {{ common.averaged("sums[band][column][v]", "total[band][v]", vector) }};
    }
    const int top = first_row + band * {{ band_rows }};
    for (int row = 0; row < MINIMUM({{ band_rows }}, {{ heads.rows }} - top); row++) {
        #pragma clang loop vectorize(disable)
        for (int column = 0; column < MINIMUM({{ columns }}, {{ heads.columns }} - first_column); column++) {
            const float value = ((float *)sums[band][column])[row];
            {{ result.store("value", heads.index("top + row", "first_column + column")) }}
        }
    }
}
