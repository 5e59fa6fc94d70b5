"""How long a program with a stream in every state takes to end: python -m benchmarks.streams.stopping"""

from benchmarks.streams.common import footage, scratch_folder
from tests.streaming.stopping import WAYS_OUT, stop_a_busy_program


def main():
    with scratch_folder() as folder:
        clip = footage(folder / "clip.mp4")
        for host in ("blocking", "trio", "asyncio"):
            times = [f"{way} {stop_a_busy_program(host, way, clip).seconds:.2f} s" for way in WAYS_OUT]
            print(f"{host}: {', '.join(times)}", flush=True)


if __name__ == "__main__":
    main()
