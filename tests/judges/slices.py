"""Decodes a Perfetto trace by Perfetto's own definitions, checks its rules, and sums it up as JSON."""
import json
import sys
from collections import Counter, defaultdict

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent

trace = Trace.FromString(open(sys.argv[1], "rb").read())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, "it has fields that Perfetto does not know"

tracks, sequences, stacks, last = {}, {}, defaultdict(list), Counter()
calls, futures, ns, values, instants = Counter(), Counter(), Counter(), defaultdict(set), []
sources, flow_starts, flow_ends, earliest = {}, {}, {}, None
for packet in trace.packet:
    if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED:
        sequences[packet.trusted_packet_sequence_id] = ({}, {}, packet.trace_packet_defaults.track_event_defaults.track_uuid)
    names, locations, default_track = sequences[packet.trusted_packet_sequence_id]
    names.update((name.iid, name.name) for name in packet.interned_data.event_names)
    locations.update((it.iid, f"{it.file_name}:{it.line_number}") for it in packet.interned_data.source_locations)
    if packet.HasField("track_descriptor"):
        track = packet.track_descriptor
        assert track.uuid not in tracks and (not track.parent_uuid or track.parent_uuid in tracks)
        tracks[track.uuid] = track
    if not packet.HasField("track_event"):
        continue
    event = packet.track_event
    uuid = event.track_uuid or default_track
    assert packet.sequence_flags & TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
    assert packet.timestamp >= last[uuid]
    last[uuid] = packet.timestamp
    earliest = min(packet.timestamp, packet.timestamp if earliest is None else earliest)
    flow_starts.update((flow, packet.timestamp) for flow in event.flow_ids)
    flow_ends.update((flow, (packet.timestamp, names[event.name_iid])) for flow in event.terminating_flow_ids)
    for annotation in event.debug_annotations:
        values[annotation.name].add(getattr(annotation, annotation.WhichOneof("value")))
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        stacks[uuid].append((event.name or names[event.name_iid], packet.timestamp))
        if event.HasField("source_location_iid"):
            sources[names[event.name_iid]] = locations[event.source_location_iid]
    elif event.type == TrackEvent.TYPE_SLICE_END:
        name, start = stacks[uuid].pop()
        (calls if tracks[uuid].HasField("thread") else futures)[name] += 1
        ns[name] += packet.timestamp - start
    else:
        instants.append(event.name)

threads = [track.thread for track in tracks.values() if track.HasField("thread")]
assert not any(stacks.values()) and len({thread.tid for thread in threads}) == len(threads)
assert flow_starts.keys() == flow_ends.keys() and all(flow_starts[it] <= flow_ends[it][0] for it in flow_starts)
print(json.dumps({
    "calls": calls,
    "futures": futures,
    "flows": Counter(name for _, name in flow_ends.values()),
    "earliest": earliest,
    "ns": ns,
    "sources": sources,
    "values": {name: sorted(seen, key=str) for name, seen in values.items()},
    "instants": instants,
    "threads": sorted(thread.thread_name for thread in threads),
}))
