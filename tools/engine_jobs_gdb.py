"""Shows the suspended jobs of engine-jobs in gdb, in a live process on Linux.

    (gdb) source tools/engine_jobs_gdb.py
    (gdb) jobs        lists them
    (gdb) jobs 2      prints the stack of one
"""

import re
import struct
from types import SimpleNamespace

import gdb
from gdb.unwinder import Unwinder, register_unwinder

# A fiber has this mark, then a pointer to its wait or null, and then the registers at that wait.
MARK = b"ej:fiber"
PAGE, GUARD, CHUNK = 4096, 16 << 10, 1 << 20
OURS = re.compile(r"^<*(engine_jobs|corosensei|core|std|alloc)::")


def writable_ranges():
    rows = re.findall(r"0x(\w+) +0x(\w+) +\w+ +\w+ +rw-p", gdb.execute("info proc mappings", to_string=True))
    return [(int(start, 16), int(end, 16)) for start, end in rows]


def readable(start, end, step):
    """Yields each stretch with its address. A guard can lie in the middle of a mapping."""
    for at in range(start, end, step):
        try:
            yield at, bytes(gdb.selected_inferior().read_memory(at, min(step, end - at)))
        except gdb.MemoryError:
            yield from readable(at, min(at + step, end), PAGE) if step > PAGE else []


def suspended_fibers():
    for start, end in writable_ranges():
        for at, memory in readable(start, end, CHUNK):
            for fiber in (at + found.start() for found in re.finditer(MARK, memory)):
                for _, words in readable(fiber + 8, fiber + 40, 32):
                    wait, pc, sp, fp = struct.unpack("4Q", words)
                    if fiber % 8 == 0 and 0 < sp <= wait < sp + CHUNK:
                        yield fiber, (pc, sp, fp)


class Detour(Unwinder):
    """Makes a fiber the caller of the thread's innermost frame, which changes nothing in the process."""

    def __init__(self):
        super().__init__("engine-jobs")
        self.registers = None

    def __call__(self, frame):
        if not self.registers or int(frame.read_register("sp")) != self.threads_sp:
            return None
        names = ["pc", "sp", "x29"] if "aarch64" in frame.architecture().name() else ["rip", "rsp", "rbp"]
        values = [gdb.Value(struct.pack("Q", value), frame.read_register(name).type) for name, value in zip(names, self.registers)]
        info = frame.create_unwind_info(SimpleNamespace(sp=values[1], pc=frame.read_register(names[0])))
        for name, value in zip(names, values):
            info.add_saved_register(name, value)
        if names[0] == "pc":
            info.add_saved_register("x30", values[0].cast(frame.read_register("x30").type))
        return info

    def calls(self, fiber, registers):
        self.threads_sp, self.registers, calls = int(gdb.newest_frame().read_register("sp")), registers, []
        gdb.invalidate_cached_frames()
        try:
            frame = gdb.newest_frame()
            while frame and frame.pc() != registers[0]:
                frame = frame.older()
            # The fiber's own struct is in its first call.
            while frame and not fiber <= int(frame.read_register("sp")) < fiber + GUARD:
                line = frame.find_sal()
                place = f" at {line.symtab.filename}:{line.line}" if line.symtab else ""
                calls.append(f"{frame.name() or hex(frame.pc())}{place}")
                frame = frame.older()
            return calls
        finally:
            self.registers = None
            gdb.invalidate_cached_frames()


class Jobs(gdb.Command):
    """Lists the suspended jobs of engine-jobs, or prints the stack of the one with this number."""

    def __init__(self):
        super().__init__("jobs", gdb.COMMAND_STACK)
        self.detour = Detour()
        register_unwinder(None, self.detour, replace=True)

    def invoke(self, argument, _):
        fibers = list(suspended_fibers())
        if not argument:
            print(f"{len(fibers)} suspended")
            for number, fiber in enumerate(fibers):
                calls = [call for call in self.detour.calls(*fiber) if not OURS.match(call)]
                print(f"{number:<4}{calls[0] if calls else 'in the scheduler'}")
        elif argument.isdigit() and int(argument) < len(fibers):
            for depth, call in enumerate(self.detour.calls(*fibers[int(argument)])):
                print(f"#{depth:<3}{call}")
        else:
            raise gdb.GdbError(f"expected the number of one of the {len(fibers)} suspended jobs")


Jobs()
