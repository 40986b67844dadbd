#include "drivers/python/calls.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <mutex>
#include <sstream>
#include <thread>
#include <tuple>
#include <vector>

#include "drivers/cli/report.hpp"
#include "runtime/io/output_file.hpp"
#include "runtime/io/runs/settings_file.hpp"

namespace ewald::python {
namespace {

// The GIL guards these.
EngineOptions options;
Engine* running = nullptr;  // Not a static's to destroy: see stop_engine.
double counted_until = 0;
PyObject* own_module = nullptr;

std::atomic<int> engine_uses = 0;
std::atomic<bool> forked = false;

/// A worker that asked for the GIL could wait for a thread that holds it and waits for that worker.
struct Dropped {
  std::mutex mutex;
  std::vector<std::shared_ptr<void>> owners;
};
Dropped& dropped = *new Dropped;  // Never destroyed, since that would be after the interpreter.

void destroy_dropped() {
  std::vector<std::shared_ptr<void>> owners;
  const std::scoped_lock lock(dropped.mutex);
  owners.swap(dropped.owners);
}

/// After the interpreter has ended. A daemon thread may still be within a call, and then keeps the engine.
void stop_engine() {
  if (!forked && engine_uses == 0) delete std::exchange(running, nullptr);
}

/// The destructors of the module's objects would hand their buffers to workers that the child lacks.
void keep_objects_forever() {
  PyObject* value = nullptr;
  for (Py_ssize_t place = 0; PyDict_Next(PyModule_GetDict(own_module), &place, nullptr, &value) != 0;) {
    if (nb::type_check(value)) reinterpret_cast<PyTypeObject*>(value)->tp_dealloc = [](PyObject*) {};
  }
}

void note_fork() {
  if (running == nullptr) return;
  forked = true;
  keep_objects_forever();
}

/// Once the interpreter is ending, Python before 3.14 ends a daemon thread here, by unwinding it. Its destructors would
/// then free Python's objects without the GIL, so it sleeps instead, as in later versions.
void take_gil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    while (true) pause();
  }
}

void raise_as(const char* class_name, const std::exception& error) {
  // A message may quote a file's bytes.
  const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "backslashreplace"));
  PyErr_SetObject(nb::module_::import_("ewald._errors").attr(class_name).ptr(), message.ptr());
}

class ForkError : public std::runtime_error {
 public:
  ForkError()
      : std::runtime_error(
            "this process was forked after Ewald's engine had started, and has none of its workers; use "
            "multiprocessing's 'spawn' or 'forkserver' method, or fork before the first call") {}
};

void translate(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const NeedsOverwriting& error) {
    raise_as("OverwriteError", error);
  } catch (const InputError& error) {
    raise_as("InputError", error);
  } catch (const ForkError& error) {
    raise_as("ForkError", error);
  }
}

void configure(std::optional<int> cpus, std::optional<int> gpus, std::string sched, std::size_t grain,
               bool reproducible, bool trace, const std::optional<std::filesystem::path>& settings) {
  if (forked) throw ForkError();
  EngineOptions wanted{cpus, gpus, std::move(sched), grain, reproducible, trace};
  if (settings) io::fill_from_settings(*settings, wanted);
  if (running == nullptr) {
    std::swap(options, wanted);
    try {
      engine();
    } catch (...) {
      options = wanted;
      throw;
    }
  } else if (std::tie(wanted.cpus, wanted.gpus, wanted.sched, wanted.grain, wanted.reproducible, wanted.trace) !=
             std::tie(options.cpus, options.gpus, options.sched, options.grain, options.reproducible, options.trace)) {
    throw std::runtime_error("the engine has started with other options; call ewald.configure before any other work");
  }
}

/// As JSON.
std::string take_statistics(const std::optional<std::filesystem::path>& trace) {
  Engine& own = engine();
  if (trace && !options.trace) throw InputError("trace: nothing was recorded; first call ewald.configure(trace=True)");
  std::optional<OutputFile> file;
  if (trace) file.emplace(*trace, FileKind::trace);
  const double start = std::exchange(counted_until, own.now());
  const io::Report report{.program = "python",
                          .policy = own.policy(),
                          .workers = own.workers(),
                          .most_items_running = own.most_items_running(),
                          .runs = {{counted_until - start, own.take_statistics(), start}}};
  if (file) {
    file->write([&](std::ostream& out) { io::write_trace(out, report); });
    file->commit();
  }
  std::ostringstream text;
  cli::write_statistics(text, report);
  return text.str();
}

}  // namespace

Engine& engine() {
  if (forked) throw ForkError();
  // Starting sets variables of the environment for a moment, which the GIL hides from Python's other threads.
  if (running == nullptr) running = new Engine(options);
  return *running;
}

bool is_forked() { return forked; }

EngineUse::EngineUse() { ++engine_uses; }
EngineUse::~EngineUse() { --engine_uses; }

std::shared_ptr<void> for_any_thread(std::shared_ptr<void> held) {
  void* const address = held.get();
  return {address, [held = std::move(held)](void* /*unused*/) mutable {
            if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) return held.reset();
            const std::scoped_lock lock(dropped.mutex);
            dropped.owners.push_back(std::move(held));
          }};
}

void check_signals() {
  Interruption* const interruption = Interruption::of_this_thread();
  if (interruption != nullptr && interruption->poll()) std::rethrow_exception(interruption->error());
}

void detail::call_without_gil(const std::function<void()>& work) {
  if (forked) throw ForkError();
  // The items that a signal cancels get another error, since a worker may be the last to hold theirs.
  std::exception_ptr raised, thrown;
  // Only the main thread gets signals, and another that asked for the GIL could be ended with the interpreter.
  Interruption interruption([&] {
    if (gettid() != getpid()) return;
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() == 0) return;
    raised = std::make_exception_ptr(nb::python_error());
    throw Cancelled();
  });
  const EngineUse use;
  PyThreadState* const thread = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    thrown = std::current_exception();
  }
  take_gil(thread);
  destroy_dropped();
  if (raised || thrown) std::rethrow_exception(raised ? raised : thrown);
}

void detail::poll_briefly(const std::function<bool()>& is_ready) {
  constexpr std::chrono::milliseconds limit{2};
  if (running->workers().cuda == 0) return;
  const auto end = std::chrono::steady_clock::now() + limit;
  while (!is_ready() && std::chrono::steady_clock::now() < end) std::this_thread::yield();
}

void bind_engine(nb::module_& module) {
  using namespace nb::literals;
  own_module = module.inc_ref().ptr();
  nb::register_exception_translator(translate);
  pthread_atfork(nullptr, nullptr, note_fork);
  Py_AtExit(stop_engine);
  module.attr("built_with_cuda") = built_with_cuda;
  module.def("configure", configure, "cpus"_a.none(), "gpus"_a.none(), "sched"_a, "grain"_a, "reproducible"_a,
             "trace"_a, "settings"_a.none());
  module.def("workers", [] { return nb::make_tuple(engine().workers().cpu, engine().workers().cuda); });
  module.def("take_statistics", take_statistics, "trace"_a.none());
  module.def("allow_overwriting", allow_overwriting);
}

}  // namespace ewald::python
