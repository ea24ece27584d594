#include "cache.h"

#include <fstream>
#include <iterator>
#include <optional>
#include <random>

namespace tk::cuda {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 32;

// The 128-bit FNV-1a hash, in hexadecimal.
std::string digest(std::string_view bytes) {
  using Wide = unsigned __int128;
  constexpr Wide kPrime = (Wide{1} << 88) + 0x13b;
  Wide hash = Wide{0x6c62272e07bb0142} << 64 | 0x62b821756295c58d;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * kPrime;
  std::string text(kDigestLength, '0');
  for (char& digit : text) {
    digit = "0123456789abcdef"[hash >> 124];
    hash <<= 4;
  }
  return text;
}

std::optional<std::string> read(const fs::path& path, const std::string& key) {
  std::error_code error;
  const auto size = fs::file_size(path, error);
  if (error || size <= kDigestLength) return std::nullopt;
  std::string bytes(size, '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size));
  std::string image = bytes.substr(kDigestLength);
  if (!bytes.starts_with(digest(key + image))) return std::nullopt;
  return image;
}

void write(const fs::path& path, const std::string& key, const std::string& image) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const fs::path draft = path.string() + "." + std::to_string(std::random_device()()) + ".part";
  std::ofstream file(draft, std::ios::binary);
  file << digest(key + image) << image;
  file.close();
  if (file) fs::rename(draft, path, ignored);
  fs::remove(draft, ignored);
}

}  // namespace

KernelCache::KernelCache(const Compiler& compiler, fs::path folder)
    : compiler_(compiler),
      folder_(std::move(folder)),
      toolchain_(compiler.version() + " " + digest(kHeaderText)) {}

std::string KernelCache::image(const Source& source, int architecture) const {
  std::string key = toolchain_ + " sm_" + std::to_string(architecture);
  for (const std::string& option : source.options) key += " " + option;
  key += "\n" + source.text;
  const fs::path path = folder_ / (digest(key) + ".kernel");
  if (std::optional<std::string> cached = read(path, key)) return *cached;
  std::string image = compiler_.compile(source, architecture).image;
  write(path, key, image);
  return image;
}

}  // namespace tk::cuda
