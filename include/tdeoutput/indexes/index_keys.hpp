// The ciphers of one index. A value has no room to name its key, so the label lists the keys, and
// each is tried. There is more than one only during a re-keying.
#pragma once

#include "tdeoutput/core/formats/index_label.hpp"
#include "tdeoutput/core/formats/sealed_value.hpp"
#include "tdeoutput/keys/key_cache.hpp"

namespace tde::indexes {

class IndexKeys {
public:
    explicit IndexKeys(Relation index);
    IndexKeys(const IndexKeys&) = delete;
    IndexKeys& operator=(const IndexKeys&) = delete;
    IndexKeys(IndexKeys&&) = delete;
    IndexKeys& operator=(IndexKeys&&) = delete;
    ~IndexKeys();

    // Call before any page is locked, since a key service may have to be asked.
    void load()
    {
        if (loaded_at_ != keys::KeyCache::of_backend().wipe_count()) [[unlikely]]
            load_again();
    }
    // These read the label again.
    void load_again();
    bool try_load_again(Failure& failure);

    // Before a use of the index, unless the session has another.
    void drop_old_keys();

    // Enters the key in the label, which must come before any value under it.
    void prepare_to_write(KeyId key)
    {
        load();
        if (key != write_key_) [[unlikely]]
            change_write_key(key);
    }

    // For values that will not be stored. The key is in the label.
    void prepare_to_compare(KeyId key);

    // Under the key of the last of those two calls.
    void seal(int column, ConstBytes plain, std::uint8_t* out);

    // The plaintext's size. `out` has room for the largest entry. Raises an error on damage.
    std::size_t open(int column, ConstBytes sealed, std::uint8_t* out);
    // The same, but 0 on damage.
    std::size_t try_open(int column, ConstBytes sealed, std::uint8_t* out);

private:
    struct Key {
        KeyId id;
        std::deque<ValueCipher> columns; // empty until the key is loaded
    };

    static void forget_all() noexcept;
    void forget() noexcept;
    bool try_load_once(Failure& failure);
    void change_write_key(KeyId key);
    void list_keys(const IndexLabel& label);
    std::size_t try_keys(int column, ConstBytes sealed, std::uint8_t* out);

    Relation index_;
    std::vector<std::unique_ptr<Key>> keys_; // the one that last opened a value comes first
    KeyId write_key_ = 0;
    std::optional<std::uint64_t> loaded_at_; // the count of the cache's wipes
};

} // namespace tde::indexes
