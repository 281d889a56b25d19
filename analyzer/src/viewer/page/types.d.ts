// The questions that the page asks and their answers, as the Rust modules beside this folder define them. Times are
// nanoseconds from the start of the trace. A function goes by its index in `Overview.functions`.

type Clock = "wall" | "cpu";
type TimeRange = [from: number, to: number];

interface Scope {
  since_ns?: number;
  until_ns?: number;
  thread?: string;
  clock?: Clock;
}

interface CallId {
  function: number;
  start_ns: number;
  end_ns: number;
}

interface FlameOptions {
  inverted: boolean;
  by_thread: boolean;
  folded: string[];
  compared: boolean;
}

interface Viewport {
  from_ns: number;
  to_ns: number;
  bins: number;
  tracks: { track: number; rows: number }[];
}

interface Questions {
  overview: { asks: object; answer: Overview };
  functions: { asks: Scope; answer: Table };
  function: { asks: Scope & { function: number }; answer: FunctionPage };
  source: { asks: { function: number }; answer: Excerpt };
  flame: { asks: Scope & FlameOptions; answer: Flame };
  calls: { asks: Scope & { function: number; lasting_ns?: TimeRange }; answer: Calls };
  slowest: { asks: Scope; answer: Calls };
  call: { asks: CallId; answer: Call };
  tracks: { asks: object; answer: Tracks };
  slices: { asks: Viewport; answer: Slices[] };
  messages: { asks: Scope; answer: { messages: Message[]; has_more: boolean } };
}

/** What the trace lost, and what is estimated. */
interface Caveats {
  warnings: string[];
  notes?: string[];
}

interface Overview {
  title: string;
  duration_ns: number;
  began: string;
  processes: string[];
  has_cpu_time: boolean;
  clock: Clock;
  comparison: [earlier: string, later: string] | null;
  range_ns: TimeRange | null;
  is_filtered: boolean;
  functions: { names: string[]; crate: string; is_polled: boolean; file?: string; line?: number }[];
}

interface Table extends Caveats {
  columns: string[];
  rows: TableRow[];
}

interface TableRow {
  function: number;
  marks: string;
  cells: [text: string, value: number | null][];
  share: number;
}

interface FunctionPage {
  table: Table;
  buckets: Bucket[];
  short_calls: number;
  counted_calls: number;
  missing_calls: number;
  callers: Neighbour[];
  callees: Neighbour[];
}

interface Bucket {
  from_ns: number;
  to_ns: number;
  calls: number;
}

interface Neighbour {
  function: number;
  calls: number;
  total: string;
  share: number;
}

type Excerpt = { path: string; first_line: number; lines: string[] } | { why: string };

interface Flame extends Caveats {
  depth: number[];
  name: number[];
  calls: number[];
  total_ns: number[];
  self_ns: number[];
  inexact: number[];
  before_ns: [total: number, self: number][];
  other_names: string[];
  whole_ns: number;
}

interface Calls extends Caveats {
  calls: Call[];
}

interface Call {
  function: number;
  start_ns: number;
  duration_ns: number;
  pid: number;
  began: string;
  values: string;
  is_future: boolean;
  is_cancelled: boolean;
  critical_path: string | null;
  rows: CallRow[];
  waits: Wait[];
  notes: string[];
}

interface CallRow {
  depth: number;
  function: number;
  text: string;
  thread: string;
  start_ns: number;
  duration_ns: number;
  self_ns: number;
  cpu_ns: number | null;
  is_partial: boolean;
  messages: Message[];
}

interface Wait {
  start_ns: number;
  duration_ns: number;
  not_ready_ns: number | null;
  place: string;
  lines: [depth: number, text: string][];
  wakes: { time_ns: number; thread: string; who: string }[];
}

interface Message {
  time_ns: number;
  level: string | null;
  channel: string;
  thread: string;
  text: string;
}

interface Tracks extends Caveats {
  tracks: Track[];
  activity: number[];
  flags: { time_ns: number; text: string }[];
}

interface Track {
  kind: "thread" | "futures" | "counter";
  label: string;
  process: string;
  pid: number;
  rows: number;
  function: number | null;
  gaps: TimeRange[];
  range: [least: number, greatest: number] | null;
}

interface Slices {
  track: number;
  bars: Bar[];
  runs: Run[];
  messages: [bin: number, level: number, count: number][];
  values: [bin: number, least: number, greatest: number, last: number][];
}

/** In row 0, `name` is the state of the thread. In other rows it is a function. */
type Bar = [row: number, start_ns: number, end_ns: number, name: number, is_whole: boolean];
type Run = [row: number, first_bin: number, bins: number, name: number, shade: number];

/** One screen of the page. */
interface View {
  element: HTMLElement;
  /** Shows what the address now asks for. Resolves when that is on the screen. */
  update(): Promise<unknown>;
  /** Returns whether the key had a meaning. */
  pressKey?(key: string): boolean;
}
