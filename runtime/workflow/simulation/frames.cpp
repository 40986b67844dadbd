#include "runtime/workflow/simulation/frames.hpp"

#include <algorithm>
#include <deque>

#include "runtime/io/images/cbf/cbf_output.hpp"
#include "runtime/io/images/nxmx/nxmx_output.hpp"
#include "runtime/io/output_claim.hpp"

namespace ewald::simulate {

namespace fs = std::filesystem;

struct FrameSimulator::State {
  State(Engine& own_engine, Case own_case) : engine(own_engine), given(std::move(own_case)), simulator(engine) {
    const Recording& recording = given.recording;
    background = pipeline::background_photons(engine, *recording.detector, recording.beam, recording.background);
    background_buffer = engine.constant(background, "background");
  }

  /// Its own item lets all workers share one frame's pixels.
  Future<diffraction::Result> diffract(std::size_t frame) {
    Future<diffraction::Result> result;
    given.naming_files([&] { result = simulator.submit(given.shot_on(frame)); });
    return result;
  }

  void read_out(Item& item, std::size_t frame, const Array<double>& image, const Buffer<std::int32_t>& pixels) const {
    const Recording& recording = given.recording;
    // A frame has the same noise whichever others are simulated with it.
    pipeline::add_readout(item, recording.readout, recording.detector->panels[0],
                          recording.sweep.first_frame - 1 + frame, {item.input(image, "image"), background_buffer},
                          pixels);
  }

  Engine& engine;
  Case given;
  diffraction::Simulator simulator;
  Array<float> background;
  Buffer<const float> background_buffer;
};

namespace {

template <class Submit, class Write>
void each_frame(Engine& engine, const Case& given, const Submit& submit, const Write& write) {
  const std::size_t max_under_way = 2 + engine.workers().cuda;
  std::deque<decltype(submit(0))> under_way;
  for (std::size_t started = 0, done = 0; done < given.frames(); ++done) {
    while (started < given.frames() && under_way.size() < max_under_way) under_way.push_back(submit(started++));
    write(done, under_way.front().get());
    under_way.pop_front();
  }
}

void write_cbf_files(Engine& engine, const Case& given, const std::vector<fs::path>& names,
                     const std::function<void(std::size_t)>& progress) {
  for (const fs::path& name : names) const OutputFile refused_early(name, FileKind::simulated_cbf);
  const FrameSimulator frames(engine, given);
  const Recording& recording = given.recording;
  each_frame(
      engine, given, [&](std::size_t frame) { return frames.pixels(frame); },
      [&](std::size_t frame, const Array<std::int32_t>& pixels) {
        OutputFile file(names[frame], FileKind::simulated_cbf);
        io::write_cbf(file, recording.beam, recording.detector->panels[0], recording.sweep, frame, pixels.span());
        file.commit();
        if (progress) progress(frame + 1);
      });
}

void write_nxmx_file(Engine& engine, const Case& given, const fs::path& name,
                     const std::function<void(std::size_t)>& progress) {
  OutputFile file(name, FileKind::simulated_frames);
  const FrameSimulator frames(engine, given);
  const Recording& recording = given.recording;
  io::NxmxOutput output(file, {.program = "ewald-simulate",
                               .beam = recording.beam,
                               .detector = *recording.detector,
                               .sweep = recording.sweep,
                               .mask = pipeline::blind_pixels(frames.background().span())});
  each_frame(
      engine, given, [&](std::size_t frame) { return frames.chunk(frame); },
      [&](std::size_t frame, const std::vector<std::uint8_t>& chunk) {
        output.add(frame, chunk);
        if (progress) progress(frame + 1);
      });
  output.close();
  file.commit();
}

}  // namespace

FrameSimulator::FrameSimulator(Engine& engine, Case given) {
  given.naming_files([&] {
    if (!given.shot.pixels.boxes().empty()) throw InputError("pixels: a frame has all pixels, so leave this table out");
    if (given.shot.detector.solid_angle == diffraction::SolidAngle::inverse_square)
      throw InputError("detector.solid_angle: \"inverse_square\" gives no photons in a pixel, so it makes no frame");
  });
  given.shot.observations = {};
  state_ = std::make_shared<State>(engine, std::move(given));
}

Future<Array<std::int32_t>> FrameSimulator::pixels(std::size_t frame) const {
  return state_->diffract(frame).then([state = state_, frame](const diffraction::Result& result) {
    Item item(state->engine);
    const Array<std::int32_t> pixels = state->engine.array<std::int32_t>(result.image.size());
    state->read_out(item, frame, result.image, item.output(pixels, "frame"));
    return item.finish([pixels] { return Array<std::int32_t>(pixels); });
  });
}

Future<std::vector<std::uint8_t>> FrameSimulator::chunk(std::size_t frame) const {
  return state_->diffract(frame).then([state = state_, frame](const diffraction::Result& result) {
    Item item(state->engine);
    const Buffer<std::int32_t> pixels = state->engine.temporary<std::int32_t>(result.image.size(), "frame");
    state->read_out(item, frame, result.image, pixels);
    const pipeline::EncodedFrame encoded(item, pixels);
    return item.finish([encoded] { return encoded.chunk(); });
  });
}

const Array<float>& FrameSimulator::background() const { return state_->background; }
const Case& FrameSimulator::given() const { return state_->given; }

std::vector<fs::path> frame_file_names(const Case& given, const fs::path& name) {
  return io::frame_file_names(name, given.recording.sweep, given.shot.detector.panels.size());
}

void write_frames(Engine& engine, const Case& given, const fs::path& name,
                  const std::function<void(std::size_t)>& progress) {
  const std::vector<fs::path> names = frame_file_names(given, name);
  for (const fs::path& output : names) {
    for (const fs::path& input : given.inputs) {
      std::error_code missing;
      if (fs::equivalent(input, output, missing))
        throw InputError(output.string() + ": this is an input; give the frames another name");
    }
  }
  const OutputClaim claim(names[0]);
  if (io::names_cbf(name)) return write_cbf_files(engine, given, names, progress);
  write_nxmx_file(engine, given, name, progress);
}

}  // namespace ewald::simulate
