{#
Each work-group takes seats until none is left. The first seats are one for each frame, and the rest help.

The work-groups of a chain's steps are numbered tickets. A frame's seats divide each step into equal shares, so that
a core keeps to the same part of the picture. Each does its own share and then what is left of the others'.

A core waits only for tickets that another is working on. That one may have been put to sleep by the system, so the
wait is short, and the core then leaves: whoever finishes a step's last ticket goes on to the next.
#}
#ifdef __x86_64__
#define PATIENCE (1 << 13)
#define REST() __builtin_ia32_pause()
#else
#define PATIENCE (1 << 19)
#define REST()
#endif
const int groups = get_num_groups(0), frames = max(1, groups - {{ units - 1 }});
const int shares = max(2, ({{ units - 1 }} + frames) / frames);
volatile global uint *const taken = counters, *const gone = counters + {{ apart }};
for (int seat = atomic_inc(taken); seat < frames * shares; seat = atomic_inc(taken)) {
    const int frame = seat % frames;
    volatile global uint *const done = counters + (2 + frame * (1 + shares)) * {{ apart }};
    global uchar *const homes[] = {
{% for number in range(homes) %}
        home{{ number }} + frame * pitches[{{ number }}],
{% endfor %}
    };
    uint end = 0;
    for (global const long *row = steps; row[0]; row += {{ columns }}) {
        const uint first = end;
        end += row[1];
        uint own = 0;
        for (int turn = 0; turn < shares && *done + own < end; turn++) {
            const int share = (seat / frames + turn) % shares;
            const uint low = first + row[1] * share / shares, high = first + row[1] * (share + 1) / shares;
            volatile global uint *const next = done + (1 + share) * {{ apart }};
            for (uint seen = *next; max(seen, low) < high; seen = *next) {
                if (atomic_cmpxchg(next, seen, max(seen, low) + 1) != seen) continue;
                KERNEL_step(row, homes, max(seen, low) - first);
                own++;
            }
        }
        if (own && atomic_add(done, own) + own == end) continue;
        for (int turn = 0; turn < PATIENCE && *done < end; turn++) REST();
        if (atomic_or(done, 0) < end) break;  // unlike a plain read, this also brings the others' results
    }
}
if (atomic_inc(gone) == groups - 1) {
    for (int i = 0; i < 2 + frames * (1 + shares); i++) counters[i * {{ apart }}] = 0;
}
#undef PATIENCE
#undef REST
