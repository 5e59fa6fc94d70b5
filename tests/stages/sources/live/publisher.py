"""Plays a clip to an RTSP server for ever, at a camera's pace: `publisher.py CLIP URL`."""

import itertools
import sys
import time

import av


def publish(clip, url):
    with av.open(clip) as source:
        original = source.streams.video[0]
        packets = [(bytes(each), each.is_keyframe) for each in source.demux(original) if each.size]
        step = 1 / original.average_rate
        with av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as output:
            track = output.add_stream_from_template(original)
            output.start_encoding()
            print("ready", flush=True)
            started = time.monotonic()
            for number, (data, is_keyframe) in enumerate(itertools.cycle(packets)):
                time.sleep(max(0, started + number * step - time.monotonic()))
                packet = av.Packet(data)
                packet.stream, packet.time_base, packet.is_keyframe = track, step, is_keyframe
                packet.pts = packet.dts = number
                output.mux(packet)


if __name__ == "__main__":
    publish(*sys.argv[1:])
