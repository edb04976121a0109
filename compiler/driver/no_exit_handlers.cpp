// Keeps the destructors of LLVM's globals from running: a thread may still be compiling while the process exits.
// Only the shared library has this definition, and only its own code sees it.

// NOLINTNEXTLINE(bugprone-reserved-identifier): the C++ ABI's name.
extern "C" int __cxa_atexit(void (*)(void*), void*, void*) { return 0; }
