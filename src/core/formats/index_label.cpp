#include "tdeoutput/core/formats/index_label.hpp"

#include "tdeoutput/core/crypto/secret.hpp"

namespace tde {
namespace {

constexpr std::size_t header_size = 184;
static_assert(sizeof(IndexLabel) == header_size + IndexLabel::max_keys * sizeof(KeyId));

} // namespace

IndexLabel IndexLabel::make()
{
    IndexLabel label{};
    std::ranges::copy(magic, label.magic_.begin());
    label.format_ = current_format;
    fill_random(label.salt_);
    return label;
}

std::optional<IndexLabel> IndexLabel::parse(ConstBytes bytes) noexcept
{
    if (bytes.size() < header_size || bytes.size() > sizeof(IndexLabel) ||
        !text_of(bytes).starts_with(magic))
        return std::nullopt;
    IndexLabel label{};
    std::memcpy(&label, bytes.data(), bytes.size());
    if (label.format_ != current_format || label.key_count_ > max_keys ||
        label.bytes().size() != bytes.size())
        return std::nullopt;
    return label;
}

ConstBytes IndexLabel::bytes() const noexcept
{
    return bytes_at(this, header_size + key_count_ * sizeof(KeyId));
}

bool IndexLabel::add(KeyId key) noexcept
{
    if (!has(key) && key_count_ < max_keys)
        keys_[key_count_++] = key;
    return has(key);
}

void IndexLabel::keep_only(KeyId key) noexcept
{
    keys_[0] = key;
    key_count_ = 1;
    progress_ = {};
}

} // namespace tde
