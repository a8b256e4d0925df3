"""Every number that tunes the instruction analysis, with its reason. Sizes are bytes of code.

A reason that cites a figure was measured. The others say what the number trades off: unless noted, a larger one sees
more and takes longer. Sizes that an instruction set or a file format fixes stay with the code that reads them.
"""

# Finding the features that a file contains.

MAX_DECODED_WHOLE = 1 << 14  # Decoding a file this small is cheap, and finds even a lone instruction.
SEARCH_WINDOW, SEARCH_WINDOWS = 1 << 13, 64  # Larger files are searched for leads, which is far quicker than decoding.
MAX_SEARCHED_WHOLE = SEARCH_WINDOW * SEARCH_WINDOWS  # Beyond this the windows leave gaps.
MAX_LEADS = 32  # Hits in one window, and functions decoded for one search. Most hits are chance, and decoding is slow.
MAX_HITS = 8 * MAX_LEADS  # Hits whose function is looked up. Several fall in one function, so there must be spares.
FUNCTION_HEAD = 2048  # Only the start of a sampled function is read, so that long ones do not dominate the cost.
LEAD_FUNCTION_HEAD = 8 * FUNCTION_HEAD  # More is read of a function with a lead, which may lie far inside it.
X86_RUN_UP = 48  # Decoding starts this far before a lead, to fall into step with the real instructions.
# A file that lists this few functions, which cover less than this share of its code, has no unwind tables to speak
# of, and is walked from its exports.
FEW_LISTED_FUNCTIONS, MIN_LISTED_SHARE = 32, 0.5
MAX_MEAN_FUNCTION = 16 << 10  # Far above any real mean. Such a file lacks unwind tables, so prologues are sampled.
WINDOWS_PER_PROLOGUE = 4  # Many windows hold none, and such a file is so large that a usual sample misses rare uses.

# Walking calls. A budget counts instructions.

LONG_WALK, LOAD_DEPTH = 24_000, 8  # They bound the time. Initializers with a lead go first.
SHORT_WALK = 2000  # For a large file that shows no sign of an older feature. A build for the newest shows all over.
HUGE_FUNCTION = 8 * SHORT_WALK  # One function of this size, as Cython writes them, would use up a short walk.
CALL_COST = 20  # Charged for each function and each call, since resolving them takes time that no instruction shows.
PLAIN_INITIALIZERS, SUSPECT_INITIALIZERS = 16, 128  # Walked, without and with a lead. A library can have thousands.
INITIALIZER_HEAD = 4096  # Searched for a lead in each initializer.
# A sample of the initializers is searched first. All of them are if it has too few with a lead.
SEARCHED_INITIALIZERS, MIN_SUSPECTS = 4 * SUSPECT_INITIALIZERS, SUSPECT_INITIALIZERS // 4
# Inline atomics may show in few initializers (3 of 453 in torch 2.4.0 for ARM), and only in what those call.
ATOMICS_WALK, ATOMICS_DEPTH = 1_000_000, 2

# Whether a branch or a file can test the CPU.

BRANCH_LOOK_BACK = 12  # Instructions of a block that are disassembled to find what its branch tests.
ARM_POINTER_LOOK_BACK = 8  # Instructions before an indirect call that are searched for the load of its pointer.
ARM_MAX_ATOMICS_INITIALIZER = 16  # Instructions. A longer function may do more with the CPU's answer than store a bit.
MAX_WRAPPER, WRAPPER_DEPTH = 512, 2  # A small function near a CPU query passes its answer on. More excuses more code.
MAX_QUERY_HEAD = 4096  # Searched for a CPU query in the function whose result a branch tests.
MAX_QUERY_SEARCH = 24 << 20  # A larger file is assumed to test the CPU, which saves the search and can only excuse it.
MAX_QUERY_CANDIDATES = 2000  # Functions decoded to confirm a query. Beyond this the file is assumed to have one.
MAX_THIN_LAYER, MAX_THIN_LAYER_FUNCTIONS = 1 << 15, 2000  # Each call is read. Layers that choose kernels are small.
SIBLING_SAMPLE = 2000  # Functions whose names are read to find other versions of a kernel.
MIN_VERSIONED_KERNELS = 4  # With so many, a library of kernels is trusted by its names. Fewer could be chance.

# The `compiled` basis: what ordinary code uses all over the file.

SAMPLE, TRIAL_SAMPLE = 1000, 200  # Functions. The cost does not grow with the file. The trial can spare the rest.
MIN_SAMPLED_FUNCTIONS = 100  # In a smaller file, a few kernels would look like all of it.
UNDISPATCHED_SAMPLE = SAMPLE // 4  # Where the file cannot test the CPU, one sighting is enough, so fewer will do.
MAX_VECTOR_SHARE = 0.25  # Of the instructions of a mostly scalar function. Hand-tuned kernels are dense.
STRETCHES, MIN_STRETCHES = 40, 9  # A compiler flag reaches all. Kernels chosen at run time were seen in up to 5.
MIN_APPLICATION_STRETCHES = MIN_STRETCHES // 2  # Where only the file's own code counts, which fills a part of it.
# Of vector functions, those in AVX's encoding. Libraries that dispatch reach 0.65 (MKL), and those built for AVX 0.96.
MIN_ENCODING_SHARE = 0.9
TRIAL_ENCODING_SHARE = MIN_ENCODING_SHARE * 0.8  # Lower, so that chance in a small sample does not end the search.
MIN_VECTOR_FUNCTIONS = 24  # A share of fewer says little.

# The `interface` basis: what exported functions reach.

INTERFACE_SAMPLE, INTERFACE_DEPTH = 96, 3  # Exports that are walked, and how many calls deep. They bound the time.
MAX_SMALL_INTERFACE = 24  # With so few exports, each is likely to be used, so any one counts.
# In a larger interface one function may be a kernel that callers choose. So a feature needs this many functions, and
# more than this share of those with vector code.
MIN_INTERFACE_USERS, INTERFACE_SHARE = 4, 0.5
MAX_INTERFACE_SYMBOLS = 20_000  # Beyond this, a sample of the exports shows no more than one of all functions.

# Finding a Python module's definition among the addresses that its init function takes.

MAX_MODULE_CANDIDATES = 32  # Addresses that are tried. Each costs several look-ups of relocations.
MAX_MODULE_NAME, MAX_MODULE_STATE = 128, 1 << 20  # Bytes. What claims more is taken to be other data.
MAX_MODULE_SLOTS, MAX_MODULE_METHODS = 16, 512  # They end the reading of a table that has no terminator.

# Bounds on the work that a damaged or unusual file can cause.

MAX_FUNCTION = 1 << 18  # The rest of a longer function is not decoded.
MAX_UNLISTED_FUNCTION = 4096  # Code without an unwind record has no known end, and may run into data.
# Functions of a damaged file can overlap, so that decoding them multiplies its size. Once the long ones add up to the
# allowance and so many times the file's code, only the start of each is read.
LONG_FUNCTION, OVERLAP_ALLOWANCE, MAX_PASSES, OVERLAPPING_HEAD = 4096, 2 << 20, 8, 512
# Branches can be laid out so that finding where they join is quadratic. Such a function is taken to have no joins.
JOIN_STEPS_PER_BLOCK, JOIN_SPARE_BLOCKS = 64, 1024
