#include "tdeoutput/indexes/index_keys.hpp"

#include "tdeoutput/indexes/label.hpp"
#include "tdeoutput/pg/errors.hpp"

namespace tde::indexes {
namespace {

// Never destroyed, since its members may outlive the process's static objects.
std::set<IndexKeys*>& instances()
{
    static auto* const all = new std::set<IndexKeys*>();
    return *all;
}

} // namespace

IndexKeys::IndexKeys(Relation index) : index_(index)
{
    keys::on_wipe(forget_all);
    instances().insert(this);
}

IndexKeys::~IndexKeys()
{
    instances().erase(this);
}

void IndexKeys::forget_all() noexcept
{
    for (IndexKeys* keys : instances())
        keys->forget();
}

void IndexKeys::forget() noexcept
{
    loaded_at_.reset();
    for (const auto& key : keys_)
        key->columns.clear();
}

// An open scan may hold copies of values whose key has since left the label, so that stays.
void IndexKeys::list_keys(const IndexLabel& label)
{
    pg::run_core("could not list an index's keys", [&] {
        for (const KeyId id : label.keys())
            if (std::ranges::find(keys_, id, &Key::id) == keys_.end())
                keys_.push_back(std::make_unique<Key>(Key{id, {}}));
    });
    if (!label.has(write_key_))
        write_key_ = 0;
}

void IndexKeys::drop_old_keys()
{
    if (keys_.size() <= 1 || index_->rd_refcnt > 1)
        return;
    const IndexLabel label = read_label(index_);
    std::erase_if(keys_, [&](const auto& key) { return !label.has(key->id); });
}

bool IndexKeys::try_load_once(Failure& failure)
{
    keys::KeyCache& cache = keys::KeyCache::of_backend();
    const std::uint64_t wipes = cache.wipe_count();
    if (std::exchange(loaded_at_, std::nullopt) != wipes)
        forget();
    const IndexLabel label = read_label(index_);
    list_keys(label);
    for (const auto& key : keys_) {
        if (!key->columns.empty())
            continue;
        const Secret* secret = cache.find_secret(key->id, failure);
        const auto derive = [&] {
            std::deque<ValueCipher> columns;
            for (int i = 0; i < IndexRelationGetNumberOfAttributes(index_); ++i)
                columns.emplace_back(secret->bytes(), label.salt(), i + 1);
            key->columns.swap(columns);
        };
        const bool is_loaded = secret != nullptr && attempt(failure, derive);
        if (!is_loaded && label.has(key->id))
            return false;
    }
    loaded_at_ = wipes;
    return true;
}

// The search for one key can wipe those before it.
bool IndexKeys::try_load_again(Failure& failure)
{
    do {
        if (!try_load_once(failure))
            return false;
    } while (loaded_at_ != keys::KeyCache::of_backend().wipe_count());
    return true;
}

void IndexKeys::load_again()
{
    if (Failure failure; !try_load_again(failure))
        pg::raise(failure, psprintf("could not open index \"%s\"", pg::qualified_name(index_)));
}

void IndexKeys::change_write_key(KeyId key)
{
    drop_old_keys();
    add_key_to_label(index_, key);
    prepare_to_compare(key);
}

void IndexKeys::prepare_to_compare(KeyId key)
{
    load_again();
    write_key_ = key;
}

void IndexKeys::seal(int column, ConstBytes plain, std::uint8_t* out)
{
    load(); // fetching a value from its TOAST table can wipe the keys
    pg::run_core("could not encrypt an index entry", [&] {
        const auto key = std::ranges::find(keys_, write_key_, &Key::id);
        if (key == keys_.end() || (*key)->columns.empty())
            throw Error(Cause::internal, "The index has no key for writes.");
        (*key)->columns[column].seal(plain, out);
    });
}

// 0 if no key that is loaded opens it.
std::size_t IndexKeys::try_keys(int column, ConstBytes sealed, std::uint8_t* out)
{
    std::size_t size = 0;
    pg::run_core("could not decrypt an index entry", [&] {
        for (auto& key : keys_) {
            size = key->columns.empty() ? 0 : key->columns[column].open(sealed, out);
            if (size > 0) {
                key.swap(keys_.front());
                return;
            }
        }
    });
    return size;
}

std::size_t IndexKeys::try_open(int column, ConstBytes sealed, std::uint8_t* out)
{
    if (sealed.size() > pg::max_btree_entry_size) [[unlikely]]
        return 0;
    if (const std::size_t size = try_keys(column, sealed, out)) [[likely]]
        return size;
    // A re-keying may have begun. The label's writers lock no other page, so we may hold one.
    load_again();
    return try_keys(column, sealed, out);
}

std::size_t IndexKeys::open(int column, ConstBytes sealed, std::uint8_t* out)
{
    if (const std::size_t size = try_open(column, sealed, out)) [[likely]]
        return size;
    if (std::ranges::any_of(keys_, [](const auto& key) { return key->columns.empty(); }))
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("index \"%s\" has been re-keyed during a scan, and its old key is gone",
                       pg::qualified_name(index_)),
                errhint("Run the query again."));
    ereport(ERROR, errcode(ERRCODE_INDEX_CORRUPTED),
            errmsg("an entry of index \"%s\" is damaged", pg::qualified_name(index_)),
            errdetail("Its column %d fails authentication.", column + 1), errhint("REINDEX it."));
    pg_unreachable();
}

} // namespace tde::indexes
