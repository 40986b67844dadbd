// Messages, and what the receiver makes of faults. Each frame's pixels tell its number.
#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "runtime/io/stream/receiver.hpp"
#include "tests/drivers/live/sender.hpp"
#include "tests/support/engines.hpp"
#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

using namespace io::stream;
using namespace std::chrono_literals;
using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Counts = std::map<std::string_view, std::size_t>;

Message read(const std::string& bytes) {
  return read_message({reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()});
}

TEST(StreamMessages, OfAnEiger2AreRead) {
  EWALD_SKIP_WITHOUT("bragg/stream");
  const Message start = read(read_text(shared_path("bragg/stream/start.cbor")));
  const SeriesHeader& header = *start.header;
  EXPECT_EQ(std::pair(header.width, header.height), std::pair(4148, 4362));
  EXPECT_NEAR(header.distance, 237, 0.5);
  EXPECT_NEAR(header.pixel_x, 0.075, 1e-9);
  EXPECT_NEAR(header.thickness, 0.45, 1e-9);
  EXPECT_EQ(header.turning_axes, 1);
  EXPECT_NE(header.mask_error, "");  // Four zero bytes stand for it.
  EXPECT_EQ(read(read_text(shared_path("bragg/stream/end.cbor"))).unique_id, start.unique_id);

  const std::string bytes = read_text(shared_path("bragg/stream/image.cbor"));
  const Channel image = read(bytes).channels.at(0);
  const TemporaryFolder folder;
  {
    Recording saved(folder / "frames.nxs", header, image.format);
    saved.add(0, image.chunk);
    saved.publish();
  }
  std::int64_t flagged = 0, sum = 0;
  for (const std::int32_t pixel : io::FrameFile(folder / "frames.nxs", {}).pixels(0)) {
    flagged += pixel == 65535 ? 1 : 0;
    sum += pixel == 65535 ? 0 : pixel;
  }
  EXPECT_EQ(flagged, 1'253'075);
  EXPECT_EQ(sum, 13'712);
}

TEST(StreamMessages, MayHaveAnyOrderFloatsOfAnyWidthAndKeysThatAreUnknown) {
  // Written out by RFC 8949: a map and an array of no stated length, 1.5 in 16 bits, 0.25 in 32, and a text in pieces.
  const Message start = read(
      "\xbf\x69user_data\x9f\x7f\x61x\x61y\xff\xa1\x01\x20\xff\x73incident_wavelength\xf9\x3e\x00"s
      "\x74"
      "detector_translation\x83\x00\x00\xfa\xbe\x80\x00\x00\x64type\x65start"s
      "\x6dimage_size_x?\xf6\x70series_unique_id\x63\x1b[J\xff"s);
  EXPECT_EQ(start.header->wavelength, 1.5);
  EXPECT_EQ(start.header->distance, 250);
  EXPECT_THAT(start.unique_id, ::testing::StartsWith("?[J#"));
}

TEST(StreamMessages, ThatAreCutShortOrClaimTooMuchAreRefused) {
  const std::vector<std::uint8_t> pixels(6);
  std::vector<std::uint8_t> bytes =
      format_message({Message::Type::image, 1, "A", nullptr, 0, {{"one", {3, 2, bragg::Encoding::raw, 1}, pixels}}});
  bytes.resize(bytes.size() + pixels.size());
  EXPECT_EQ(read_message(bytes).channels[0].chunk.size(), 6);
  for (std::size_t size = 0; size < bytes.size(); ++size) EXPECT_THROW(read_message({bytes.data(), size}), InputError);
  for (const std::string& bad : {"\x9b\xff\xff\xff\xff\xff\xff\xff\xff\xff"s, "\x5b\xff\xff\xff\xff\xff\xff\xff\xff"s,
                                 "\xbb\x80\0\0\0\0\0\0\0"s, std::string(3'000'000, '\x81'), "\xff"s, "\xbf\x01\xff"s})
    EXPECT_THROW(read(bad), InputError);
}

class Reception : public ::testing::Test {
 protected:
  static constexpr PixelFormat format{200, 100, bragg::Encoding::raw, 1};
  static SeriesHeader header_of(std::size_t frames) {
    return {frames, format.width, format.height, {"one"}, 1, 100, 0.1, 0.1, {{50, 50}}, 0.4, 200};
  }

  void connect(const std::vector<std::string>& more = {}) {
    settings_.addresses = more;
    if (sender_) settings_.addresses.push_back(sender_->socket.address());
    settings_.folder = folder_.path();
    if (!settings_.timeout) settings_.timeout = 20;
    receiver_.emplace(settings_, interrupted_);
  }
  static void send(Sender& sender, std::initializer_list<std::size_t> numbers) {
    for (const std::size_t number : numbers)
      sender.image(number, format, std::vector<std::uint8_t>(format.plain_bytes(), number % 200));
  }
  void send(std::initializer_list<std::size_t> numbers) { send(*sender_, numbers); }

  /// At each place: what its pixels say, or -1.
  static std::vector<int> drain(ReceivedSeries& series, bool releases = false) {
    std::vector<int> numbers;
    for (std::size_t i = 0; series.wait_for(i, {}, true); ++i) {
      try {
        numbers.push_back(series.at(i).is_missing ? -1 : series.read(shared_engine(), series.at(i).id).bytes[777]);
      } catch (const bragg::DamagedFrame&) {
        numbers.push_back(-1);
      }
      if (releases) series.release_before(i + 1);
    }
    return numbers;
  }
  static Counts counts_of(const std::vector<FaultCount>& faults) {
    Counts counts;
    for (const FaultCount& fault : faults) counts[fault.key()] = fault.count;
    return counts;
  }
  static Counts faults_of(const ReceivedSeries& series) { return counts_of(series.reception().faults); }

  TemporaryFolder folder_;
  std::optional<Sender> sender_{std::in_place};
  ReceiverSettings settings_;
  std::atomic<bool> interrupted_ = false;
  std::optional<Receiver> receiver_;
};

TEST_F(Reception, CountsEachFaultOfASeriesAndKeepsEverySoundFrame) {
  connect();
  sender_->text("not CBOR");
  send({0});  // It has overtaken its start.
  sender_->start(header_of(8));
  sender_->start(header_of(8));
  send({2, 1, 2, 4, 5000});
  sender_->text(R"({"htype":"dheader-1.0"})");
  sender_->image(5, {100, 200, bragg::Encoding::raw, 1}, std::vector<std::uint8_t>(20000));
  sender_->id = "B";
  send({3});
  sender_->id = "A";
  sender_->end();
  send({6});
  const auto series = receiver_->next();
  EXPECT_THAT(drain(*series), ElementsAre(0, 1, 2, -1, 4, -1, 6));
  EXPECT_EQ(faults_of(*series), (Counts{{"missing_frames", 3},
                                        {"repeated_frames", 1},
                                        {"reordered_frames", 1},
                                        {"mismatched_frames", 2},
                                        {"repeated_start", 1},
                                        {"malformed_messages", 2},
                                        {"stray_messages", 1}}));
  EXPECT_EQ(receiver_->next(), nullptr);
}

TEST_F(Reception, GoesOnPastAGapAndTakesItsFrameLater) {
  connect();
  sender_->start(header_of(3));
  send({0, 2});
  const auto series = receiver_->next();
  ASSERT_TRUE(series->wait_for(2, {}, true));
  send({1});
  EXPECT_THAT(drain(*series), ElementsAre(0, -1, 2, 1));
  EXPECT_EQ(faults_of(*series), (Counts{{"late_frames", 1}, {"reordered_frames", 1}, {"missing_end", 1}}));
}

TEST_F(Reception, JoinsSeveralSocketsAndKeepsWhatExceedsItsMemoryOnDisk) {
  Sender other;
  settings_.memory_bytes = 2 * format.plain_bytes();
  connect({other.socket.address()});
  send(other, {1, 3, 5});
  sender_->start(header_of(6));
  send({0, 2, 4});
  sender_->end();
  const auto series = receiver_->next();
  ASSERT_TRUE(series->wait_for_end(20s));
  EXPECT_EQ(series->reception().bytes_in_memory, settings_.memory_bytes);
  EXPECT_THAT(drain(*series, true), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_EQ(series->reception().bytes_in_memory, 0);
}

TEST_F(Reception, EndsWhenItsSenderDies) {
  connect();
  sender_->start(header_of(5));
  send({0, 1});
  const auto series = receiver_->next();
  sender_.reset();
  EXPECT_THAT(drain(*series), ElementsAre(0, 1));
  EXPECT_EQ(faults_of(*series), (Counts{{"missing_frames", 3}, {"missing_end", 1}, {"sender_lost", 1}}));
}

TEST_F(Reception, EndsWhenItsSenderFallsSilentOrNeverSpeaks) {
  settings_.timeout = 0.5;
  connect();
  EXPECT_EQ(receiver_->next(), nullptr);
  sender_.emplace();
  settings_.timeout = 1.5;
  connect();
  sender_->start(header_of(5));
  send({0});
  const auto series = receiver_->next();
  EXPECT_THAT(drain(*series), ElementsAre(0));
  EXPECT_EQ(faults_of(*series), (Counts{{"missing_frames", 4}, {"missing_end", 1}, {"sender_silent", 1}}));
}

TEST_F(Reception, GivesEachSeriesASafeFolderAlsoAfterARestartOrWithoutAStart) {
  const std::string address = "ipc://" + (folder_ / "socket").string();
  sender_.emplace(address);
  settings_.keeps_running = settings_.saves = true;
  connect();
  sender_->id = "../../up/\n$(x)";
  sender_->start(header_of(3));
  send({0});
  const auto first = receiver_->next();
  sender_.reset();
  sender_.emplace(address);
  sender_->id = std::string(5000, 'x');
  SeriesHeader moved = header_of(1);
  moved.distance = 200;
  sender_->start(moved);
  send({0});
  sender_->end();
  sender_->id = "";
  send({0, 1});
  sender_->end();
  const auto second = receiver_->next(), third = receiver_->next();
  EXPECT_THAT(drain(*first), ElementsAre(0));
  EXPECT_THAT(drain(*second), ElementsAre(0));
  EXPECT_THAT(drain(*third), ElementsAre(0, 1));
  EXPECT_EQ(faults_of(*first).at("sender_restarted"), 1);
  EXPECT_EQ(faults_of(*second).at("geometry_changed"), 1);
  EXPECT_EQ(faults_of(*third), (Counts{{"missing_start", 1}}));
  EXPECT_EQ(second->description().header->distance, 200);
  for (const auto& series : {first, second, third}) {
    EXPECT_EQ(series->description().folder.parent_path(), folder_.path());
    EXPECT_THAT(series->description().folder.filename().string(), ::testing::MatchesRegex("000[123]_[-_a-z0-9]{1,48}"));
    EXPECT_EQ(io::FrameFile(series->file(), {}).frames(), series->settled());
  }
}

/// As a full disk does, it makes writing fail.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    std::signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &former_);
    const rlimit limit{bytes, former_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &former_); }

 private:
  rlimit former_{};
};

TEST_F(Reception, HoldsItsSenderBackWhenTheDiskIsFull) {
  shared_engine();
  const FileSizeLimit limit(300'000);
  settings_.saves = true;
  settings_.memory_bytes = 2 * format.plain_bytes();
  connect();
  sender_->start(header_of(30));
  std::vector<int> all;
  for (std::size_t i = 0; i < 30; ++i) send({static_cast<std::size_t>(all.emplace_back(i))});
  sender_->end();
  const auto series = receiver_->next();
  std::this_thread::sleep_for(300ms);
  EXPECT_LT(series->reception().received, 30);
  EXPECT_EQ(drain(*series, true), all);
  const std::size_t saved = series->reception().saved;
  ASSERT_GT(saved, 0);
  EXPECT_EQ(faults_of(*series), (Counts{{"unsaved_frames", 30 - saved}}));
  EXPECT_EQ(io::FrameFile(series->file(), {}).pixels(saved - 1).at(777), saved - 1);
}

TEST_F(Reception, CountsWhatItMustDropIfEveryFrameIsNeededAndNothingHasRoom) {
  shared_engine();
  const FileSizeLimit limit(100'000);
  settings_.memory_bytes = 2 * format.plain_bytes();
  connect();
  sender_->start(header_of(4));
  send({0, 1, 2, 3});
  sender_->end();
  const auto series = receiver_->next();
  ASSERT_TRUE(series->wait_for_end(20s));
  EXPECT_THAT(drain(*series), ElementsAre(0, 1, -1, -1));
  EXPECT_EQ(faults_of(*series), (Counts{{"dropped_frames", 2}}));
}

TEST_F(Reception, CutsOffAMessageOverTheLimitAndConnectsAgain) {
  sender_.reset();
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  ASSERT_EQ(bind(listener, reinterpret_cast<sockaddr*>(&address), size), 0);
  const timeval patience{20, 0};
  setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  listen(listener, 1);
  getsockname(listener, reinterpret_cast<sockaddr*>(&address), &size);
  connect({"tcp://127.0.0.1:" + std::to_string(ntohs(address.sin_port))});
  // ZMTP 3.0: the greeting, READY, and the head of a message of a terabyte.
  const std::string bytes = "\xff\0\0\0\0\0\0\0\0\x7f\3\0NULL"s + std::string(48, '\0') +
                            "\4\x1a\5READY\x0bSocket-Type\0\0\0\4PUSH\2\0\0\1\0\0\0\0\0"s;
  const int first = accept(listener, nullptr, nullptr);
  ASSERT_EQ(write(first, bytes.data(), bytes.size()), bytes.size());
  const int second = accept(listener, nullptr, nullptr);
  EXPECT_GE(second, 0);
  interrupted_ = true;
  EXPECT_EQ(receiver_->next(), nullptr);
  EXPECT_EQ(counts_of(receiver_->unreported_faults()), (Counts{{"oversized_messages", 1}}));
  for (const int descriptor : {first, second, listener}) close(descriptor);
}

TEST_F(Reception, RefusesBadAddressesAndAFolderThatHasFrames) {
  sender_.reset();
  for (const char* address : {"127.0.0.1:31001", "udp://127.0.0.1:31001", "tcp://127.0.0.1"})
    EXPECT_THROW(connect({address}), InputError) << address;
  sender_.emplace();
  folder_.write("frames.nxs", "");
  settings_.saves = true;
  EXPECT_THAT([&] { connect(); }, ::testing::ThrowsMessage<InputError>(HasSubstr("never replaced")));
}

}  // namespace
}  // namespace ewald::testing
