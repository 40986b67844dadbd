// The library's stream of frames on a thread of its own, which Python feeds and empties from the caller's.
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "drivers/python/frames.hpp"
#include "drivers/python/module.hpp"
#include "drivers/python/settings.hpp"
#include "drivers/python/tables.hpp"

namespace ewald::python {
namespace {

class Stream {
 public:
  /// Without frames, it takes those that are pushed.
  Stream(const nb::dict& keywords, const Frames* frames) : engine_(engine()) {
    Options options(keywords);
    bragg::Settings settings = settings_from(options);
    settings.known_cell = known_cell_from(options);
    options.refuse_others();
    const bragg::FrameSource source = frames != nullptr ? frames->only_series().source : pushed_frames();
    const bragg::Integrator integrator = without_gil([&] { return bragg::Integrator(engine_, settings); });
    thread_ = std::jthread(
        [this, integrator, source, holds_back = frames != nullptr] { run(integrator, source, holds_back); });
  }

  ~Stream() { stop(); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  void push(nb::handle given, std::size_t index) {
    bragg::Frame frame = convert_({given, "frames[" + std::to_string(index) + "]"});
    // An iterator may fill the same array again.
    const Array<std::uint8_t> own = frame.image.bytes;
    frame.image.bytes = without_gil([&] { return for_tasks(engine_, own, true); });
    change([&] { unread_[pushed_++] = std::move(frame); });
  }

  void end_input() {
    change([&] { has_all_frames_ = true; });
  }

  /// The next result, or None at the end. Without `waits`, also None if it is not ready.
  nb::object pop(bool waits) {
    const std::optional<bragg::FrameResult> result = without_gil([&] { return next_result(waits); });
    if (!result) return nb::none();
    changed_.notify_all();
    const bool is_sound = result->damage.empty();
    nb::list crystals;
    for (const bragg::FoundCrystal& found : result->crystals) crystals.append(to_python(found.crystal));
    const nb::dict reflections = columns_of(result->reflections);
    reflections.attr("update")(columns_of(result->measurements));
    return nb::make_tuple(to_python(result->damage), is_sound ? to_python(result->beam) : nb::none(),
                          detectors_.to_python(result->detector), nb::tuple(crystals), columns_of(result->spots),
                          reflections, result->is_hit());
  }

  /// Waits for the frames that are under way.
  void stop() {
    change([&] { is_stopped_ = true; });
    if (thread_.joinable()) thread_.join();
  }

 private:
  void change(const auto& step) {
    const std::scoped_lock lock(mutex_);
    step();
    changed_.notify_all();
  }

  bragg::FrameSource pushed_frames() {
    return {.read =
                [this](std::size_t index) {
                  const std::scoped_lock lock(mutex_);
                  return std::move(unread_.extract(index).mapped());
                },
            .wait_for =
                [this](std::size_t index, const std::stop_token& stop) {
                  std::unique_lock lock(mutex_);
                  changed_.wait(lock, stop, [&] { return index < pushed_ || has_all_frames_ || is_stopped_; });
                  return index < pushed_ && !is_stopped_;
                },
            .is_read_once = true};
  }

  /// Python bounds the frames that it pushes. Those of files are held back while results wait for it.
  void run(const bragg::Integrator& integrator, const bragg::FrameSource& source, bool holds_back) {
    constexpr std::size_t max_waiting = 16;
    std::exception_ptr error;
    try {
      integrator.stream(source, [&](std::size_t /*index*/, const bragg::FrameResult& result) {
        std::unique_lock lock(mutex_);
        results_.push_back(result);
        changed_.notify_all();
        changed_.wait(lock, [&] { return !holds_back || results_.size() < max_waiting || is_stopped_; });
        return !is_stopped_;
      });
    } catch (...) {
      error = std::current_exception();
    }
    change([&] {
      error_ = error;
      has_ended_ = true;
    });
  }

  std::optional<bragg::FrameResult> next_result(bool waits) {
    std::unique_lock lock(mutex_);
    while (waits && !changed_.wait_for(lock, Interruption::interval, [&] { return !results_.empty() || has_ended_; })) {
      lock.unlock();
      check_signals();
      lock.lock();
    }
    if (results_.empty() && error_) std::rethrow_exception(error_);
    if (results_.empty()) return {};
    bragg::FrameResult result = std::move(results_.front());
    results_.pop_front();
    return result;
  }

  Engine& engine_;
  EngineUse use_;
  FrameConverter convert_;
  Detectors detectors_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::size_t, bragg::Frame> unread_;
  std::deque<bragg::FrameResult> results_;
  std::size_t pushed_ = 0;
  bool has_all_frames_ = false, is_stopped_ = false, has_ended_ = false;
  std::exception_ptr error_;
  std::jthread thread_;
};

}  // namespace

void bind_streams(nb::module_& module) {
  nb::class_<Stream>(module, "Stream")
      .def(nb::init<const nb::dict&, const Frames*>(), nb::arg(), nb::arg().none())
      .def("push", &Stream::push)
      .def("end_input", &Stream::end_input)
      .def("pop", &Stream::pop)
      .def("stop", [](Stream& own) {
        if (!is_forked()) without_gil([&] { own.stop(); });
      });
}

}  // namespace ewald::python
