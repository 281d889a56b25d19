"""Prints the instants and counter values of a Perfetto trace, each with its track."""

import sys

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

trace, tracks = Trace.FromString(open(sys.argv[1], "rb").read()), {}
sys.stdout.reconfigure(encoding="utf-8")
for packet in trace.packet:
    tracks[packet.track_descriptor.uuid] = packet.track_descriptor
    event = packet.track_event
    if event.type == TrackEvent.TYPE_INSTANT:
        print(tracks[event.track_uuid].thread.thread_name, *event.categories, event.name)
    elif event.type == TrackEvent.TYPE_COUNTER:
        track = tracks[event.track_uuid]
        value = getattr(event, event.WhichOneof("counter_value_field"))
        print(track.name, value, track.counter.unit_name)
