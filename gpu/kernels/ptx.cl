{# Instructions of NVIDIA's tensor cores, for each generation. Import them with context. #}

{# Loads 8 x 8 blocks of halves from local memory, one into each variable. Each lane names one row's address. #}
{% macro load_matrices(variables, address) %}
{% set count = variables | length %}
asm volatile("ldmatrix.sync.aligned.m8n8.x{{ count }}.shared.b16 { {{ numbered('%', count) | join(', ') }} }, [%{{ count }}];"
    : {% for each in variables %}"=r"({{ each }}){{ ", " if not loop.last }}{% endfor %} : "r"({{ address }}) : "memory");
{% endmacro %}

{# Adds a [16, 16] times b [16, 8] to the sums: lists of 4, 2 and 4 variables. Turing takes it in two halves. #}
{% macro multiply_add(sums, a, b) %}
{% set changed %}{% for each in sums %}"+f"({{ each }}){{ ", " if not loop.last }}{% endfor %}{% endset %}
{% if target.family == "mma75" %}
{% for half in range(2) %}
asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 { %0, %1, %2, %3 }, { %4, %5 }, { %6 }, { %0, %1, %2, %3 };"
    : {{ changed }} : "r"({{ a[2 * half] }}), "r"({{ a[2 * half + 1] }}), "r"({{ b[half] }}));
{% endfor %}
{% else %}
asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
    "{ %0, %1, %2, %3 }, { %4, %5, %6, %7 }, { %8, %9 }, { %0, %1, %2, %3 };"
    : {{ changed }} : {% for each in a + b %}"r"({{ each }}){{ ", " if not loop.last }}{% endfor %});
{% endif %}
{% endmacro %}
