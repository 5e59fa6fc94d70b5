{# Both products keep `tile` keys or columns, times `vectors` vectors of queries, in registers. #}
{% import "attention/heads.cl" as common with context %}
{% set vector = "float%d" % width %}
{% set padded = ceil_div(columns, tile) * tile %}
{% macro each_vector() %}
#pragma unroll
for (int v = 0; v < {{ vectors }}; v++)
{% endmacro %}
{% macro each_sum() %}
#pragma unroll
for (int t = 0; t < {{ tile }}; t++)
{{ each_vector() }}
{% endmacro %}
{% macro fetch_queries(first) %}
for (int row = 0; row < {{ rows }}; row++) {
    for (int k = 0; k < MINIMUM({{ slab }}, {{ heads.depth }} - {{ first }}); k++) {
        ((float *)asked[k])[row] = {{ scale }}
            * {{ queries.load(heads.index(common.within("first_row + row", heads.rows), "%s + k" % first)) }};
    }
}
{% endmacro %}
{{ common.find_tile() }}
{{ vector }} asked[{{ slab }}][{{ vectors }}], scores[{{ block }}][{{ vectors }}], sums[{{ padded }}][{{ vectors }}];
{{ vector }} highest[{{ vectors }}], total[{{ vectors }}], fade[{{ vectors }}], own[{{ tile }}][{{ vectors }}];
{{ each_vector() }} {
    highest[v] = -FLT_MAX;
    total[v] = 0;
    for (int column = 0; column < {{ padded }}; column++) sums[column][v] = 0;
}
{{ fetch_queries(0) if slab == heads.depth }}
#pragma unroll 1
for (int first_key = 0; first_key < {{ heads.length }}; first_key += {{ block }}) {
    const int count = MINIMUM({{ block }}, {{ heads.length }} - first_key);
    #pragma unroll 1
    for (int first = 0; first < {{ heads.depth }}; first += {{ slab }}) {
        {{ fetch_queries("first") if slab < heads.depth }}
        #pragma unroll 1
        for (int key = 0; key < count; key += {{ tile }}) {
            global const {{ keys.stored_type }} *lines[{{ tile }}];
            #pragma unroll
            for (int t = 0; t < {{ tile }}; t++) {
                lines[t] = keys + ({{ keys.at(heads.index(common.within("first_key + key + t", heads.length), "first")) }});
            }
            {{ each_sum() }} own[t][v] = {{ "first ? scores[key + t][v] : " if slab < heads.depth }}({{ vector }})(0.0f);
            #pragma unroll 1
            for (long k = 0; k < MINIMUM({{ slab }}, {{ heads.depth }} - first); k++) {
                {{ each_sum() }} own[t][v] += asked[k][v] * {{ keys.load_at("lines[t] + k * %d" % keys.strides[-1]) }};
            }
            {{ each_sum() }} scores[key + t][v] = own[t][v];
        }
    }
    {{ vector }} top[{{ vectors }}];
    {{ each_vector() }} top[v] = highest[v];
    #pragma unroll 1
    for (int key = 0; key < count; key++) {
        {{ each_vector() }} {
{% if heads.biases %}
            scores[key][v] += {{ common.biases("first_row + v * %d" % width, "first_key + key", width, -2) }};
{% endif %}
            top[v] = top[v] < scores[key][v] ? scores[key][v] : top[v];
        }
    }
    {{ each_vector() }} {
        fade[v] = quick_exp{{ width }}(highest[v] - top[v]);
        highest[v] = top[v];
        total[v] *= fade[v];
    }
    #pragma unroll 1
    for (int key = 0; key < count; key++) {
        {{ each_vector() }} total[v] += scores[key][v] = quick_exp{{ width }}(scores[key][v] - highest[v]);
    }
    #pragma unroll 1
    for (int column = 0; column < {{ columns }}; column += {{ tile }}) {
        global const {{ values.stored_type }} *lines[{{ tile }}];
        #pragma unroll
        for (int t = 0; t < {{ tile }}; t++) {
            lines[t] = values + ({{ values.at(heads.index("first_key", common.within("first_column + column + t", heads.columns))) }});
        }
        {{ each_sum() }} own[t][v] = sums[column + t][v] * fade[v];
        #pragma unroll 1
        for (long key = 0; key < count; key++) {
            {{ each_sum() }} own[t][v] += scores[key][v] * {{ values.load_at("lines[t] + key * %d" % values.strides[-2]) }};
        }
        {{ each_sum() }} sums[column + t][v] = own[t][v];
    }
}
for (int column = 0; column < {{ columns }}; column++) {
    {{ each_vector() }} sums[column][v] = {{ common.averaged("sums[column][v]", "total[v]", vector) }};
}
for (int row = 0; row < MINIMUM({{ rows }}, {{ heads.rows }} - first_row); row++) {
    for (int column = 0; column < MINIMUM({{ columns }}, {{ heads.columns }} - first_column); column++) {
        const float value = ((float *)sums[column])[row];
        {{ result.store("value", heads.index("first_row + row", "first_column + column")) }}
    }
}
