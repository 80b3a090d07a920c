#include "tdeoutput/core/io/network.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <algorithm>
#include <arpa/inet.h>
#include <csignal>
#include <utility>

// We keep to what libcurl 7.76 has, some of which later releases have renamed.
#define CURL_DISABLE_DEPRECATION
#include <curl/curl.h>

namespace tde {
namespace {

template <typename T, auto release>
using Handle = std::unique_ptr<T, decltype([](T* handle) { release(handle); })>;

// libcurl resolves names in a thread. It inherits this mask, and so never runs the server's
// handlers.
class BlockedSignals {
public:
    BlockedSignals()
    {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &previous_);
    }
    BlockedSignals(const BlockedSignals&) = delete;
    BlockedSignals& operator=(const BlockedSignals&) = delete;
    BlockedSignals(BlockedSignals&&) = delete;
    BlockedSignals& operator=(BlockedSignals&&) = delete;
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

private:
    sigset_t previous_{};
};

struct ReplyBuffer {
    Secret content{max_reply_size};
    std::size_t size = 0;

    static std::size_t append(char* data, std::size_t /*one*/, std::size_t count, void* self)
    {
        auto& reply = *static_cast<ReplyBuffer*>(self);
        if (count > max_reply_size - reply.size)
            return 0;
        std::memcpy(reply.content.bytes().data() + reply.size, data, count);
        reply.size += count;
        return count;
    }
};

Cause cause_of(CURLcode code, std::string_view explanation)
{
    switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_SSL_CERTPROBLEM:
        return Cause::service_untrusted;
    case CURLE_UNSUPPORTED_PROTOCOL: // of the reply, or of a redirect
    case CURLE_WEIRD_SERVER_REPLY:
    case CURLE_TOO_MANY_REDIRECTS:
        return Cause::service_malformed;
    default:
        // A server rejects our certificate with a TLS alert, for which libcurl has no code.
        return explanation.find(" alert ") != std::string_view::npos ? Cause::service_untrusted
                                                                     : Cause::service_unavailable;
    }
}

bool has_scheme(const std::string& url, std::string_view scheme)
{
    return curl_strnequal(url.c_str(), scheme.data(), scheme.size()) != 0;
}

// Empty if the URL is not valid.
std::string part_of(const std::string& url, CURLUPart which)
{
    const Handle<CURLU, curl_url_cleanup> parsed(curl_url());
    char* text = nullptr;
    if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), CURLU_GUESS_SCHEME) == CURLUE_OK)
        curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const Handle<char, curl_free> owner(text);
    return text != nullptr ? text : "";
}

// A URL of the form unix://<the socket's path, escaped>/<path>, taken apart.
struct SocketUrl {
    static std::optional<SocketUrl> parse(const std::string& url)
    {
        constexpr std::string_view scheme = "unix://";
        if (!url.starts_with(scheme))
            return std::nullopt;
        const std::size_t end = std::min(url.find('/', scheme.size()), url.size());
        const std::string escaped = url.substr(scheme.size(), end - scheme.size());
        const Handle<char, curl_free> socket(
            curl_easy_unescape(nullptr, escaped.c_str(), 0, nullptr));
        if (!socket)
            throw std::bad_alloc();
        return SocketUrl{socket.get(), "http://localhost" + url.substr(end)};
    }

    std::string socket;
    std::string http_url;
};

bool is_loopback(const std::string& host)
{
    in_addr address{};
    return host == "[::1]" || curl_strequal(host.c_str(), "localhost") != 0 ||
           (inet_pton(AF_INET, host.c_str(), &address) == 1 &&
            ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

} // namespace

class Transfer {
public:
    Transfer(const std::string& url, const TlsFiles& tls, const CallLimits& limits)
        : host_(host_of(url)), limits_(limits), deadline_(limits), easy_(curl_easy_init()),
          multi_(curl_multi_init())
    {
        if (easy_ == nullptr || multi_ == nullptr)
            fail(CURLE_FAILED_INIT);
        set(CURLOPT_URL, url.c_str());
        set(CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
        curl_easy_setopt(easy_, CURLOPT_QUICK_EXIT, 1L); // or giving up waits for the resolver
#endif
        set(CURLOPT_ERRORBUFFER, explanation_.data());
        if (!tls.authority.empty())
            set(CURLOPT_CAINFO, tls.authority.c_str());
        if (!tls.authority.empty() && !tls.keeps_system_folder)
            set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
        if (!tls.certificate.empty())
            set(CURLOPT_SSLCERT, tls.certificate.c_str());
        if (!tls.private_key.empty())
            set(CURLOPT_SSLKEY, tls.private_key.c_str());
        set(CURLOPT_KEYPASSWD, ""); // or OpenSSL would ask the terminal
    }
    Transfer(const Transfer&) = delete;
    Transfer& operator=(const Transfer&) = delete;
    Transfer(Transfer&&) = delete;
    Transfer& operator=(Transfer&&) = delete;
    ~Transfer()
    {
        curl_multi_remove_handle(multi_, easy_);
        curl_easy_cleanup(easy_);
        curl_multi_cleanup(multi_);
    }

    template <typename Value>
    void set(CURLoption option, Value value)
    {
        if (const CURLcode code = curl_easy_setopt(easy_, option, value); code != CURLE_OK)
            fail(code);
    }

    // True once the transfer is complete.
    bool advance()
    {
        if (!std::exchange(has_begun_, true))
            curl_multi_add_handle(multi_, easy_);
        int count = 0;
        {
            const BlockedSignals blocked;
            curl_multi_perform(multi_, &count);
        }
        const CURLMsg* done = curl_multi_info_read(multi_, &count);
        if (done == nullptr)
            deadline_.check(host_);
        else if (done->data.result != CURLE_OK)
            fail(done->data.result);
        return done != nullptr;
    }

    void run()
    {
        while (!advance())
            wait(nullptr);
    }

    void restart_clock() { deadline_ = Deadline(limits_); }

    // Repeats a non-blocking send or receive until it has moved all of `bytes`.
    template <typename Byte, typename Step>
    void move(std::span<Byte> bytes, short event, const Step& step)
    {
        curl_waitfd socket{CURL_SOCKET_BAD, event, 0};
        curl_easy_getinfo(easy_, CURLINFO_ACTIVESOCKET, &socket.fd);
        while (!bytes.empty()) {
            std::size_t count = 0;
            const CURLcode code = step(easy_, bytes.data(), bytes.size(), &count);
            if (code == CURLE_AGAIN)
                wait(&socket);
            else if (code != CURLE_OK || count == 0)
                fail(code != CURLE_OK ? code : CURLE_GOT_NOTHING);
            bytes = bytes.subspan(count);
        }
    }

    template <typename Number>
    [[nodiscard]] Number get(CURLINFO which) const
    {
        Number number = 0;
        curl_easy_getinfo(easy_, which, &number);
        return number;
    }

private:
    void wait(curl_waitfd* socket)
    {
        constexpr int slice_ms = 50;
        deadline_.check(host_);
        limits_.begin_wait();
        curl_multi_poll(multi_, socket, socket != nullptr ? 1 : 0, slice_ms, nullptr);
        limits_.end_wait();
    }

    [[noreturn]] void fail(CURLcode code) const
    {
        if (code == CURLE_WRITE_ERROR)
            throw Error(Cause::service_malformed, "The reply of " + host_ +
                                                      " is over the limit of " +
                                                      std::to_string(max_reply_size) + " bytes.");
        const std::string_view explanation =
            explanation_[0] != '\0' ? explanation_.data() : curl_easy_strerror(code);
        throw Error(cause_of(code, explanation),
                    "The call to " + host_ + " failed: " + in_quotes(explanation) + ".");
    }

    std::string host_;
    CallLimits limits_;
    Deadline deadline_;
    bool has_begun_ = false;
    std::array<char, CURL_ERROR_SIZE> explanation_{};
    CURL* easy_;
    CURLM* multi_;
};

struct HttpCall::State {
    State(const HttpRequest& request, const CallLimits& limits)
        : body(request.body), transfer(request.url, request.tls, limits)
    {
    }

    HttpReply take_reply()
    {
        reply.content.shrink_to(reply.size);
        return {transfer.get<long>(CURLINFO_RESPONSE_CODE), std::move(reply.content),
                std::chrono::seconds(transfer.get<curl_off_t>(CURLINFO_RETRY_AFTER))};
    }

    Handle<curl_slist, curl_slist_free_all> headers;
    Secret body;
    ReplyBuffer reply;
    Transfer transfer; // last, since it points at the others
};

HttpCall::HttpCall(const HttpRequest& request, const CallLimits& limits)
{
    const bool is_private = request.routes == Routes::private_only;
    if (is_private)
        require_private_route(request.url);
    state_ = std::make_unique<State>(request, limits);
    auto& [headers, body, reply, transfer] = *state_;
    for (const std::string& header : request.headers) {
        curl_slist* longer = curl_slist_append(headers.get(), header.c_str());
        if (longer == nullptr)
            throw std::bad_alloc();
        std::ignore = headers.release();
        headers.reset(longer);
    }

    if (const std::optional<SocketUrl> local = SocketUrl::parse(request.url)) {
        transfer.set(CURLOPT_UNIX_SOCKET_PATH, local->socket.c_str());
        transfer.set(CURLOPT_URL, local->http_url.c_str());
    }
    transfer.set(CURLOPT_HTTPHEADER, headers.get());
    transfer.set(CURLOPT_WRITEFUNCTION, ReplyBuffer::append);
    transfer.set(CURLOPT_WRITEDATA, &reply);
    const bool lacks_tls = !has_scheme(request.url, "https:");
    if (lacks_tls)
        transfer.set(CURLOPT_PROXY, ""); // it would see the token and the keys
    // A standby Vault redirects to the active one.
    transfer.set(CURLOPT_FOLLOWLOCATION, 1L);
    transfer.set(CURLOPT_MAXREDIRS, 3L);
    // Headers follow a redirect, and one of them may be a token.
    const bool may_stay_clear = lacks_tls && !is_private && request.headers.empty();
    transfer.set(CURLOPT_REDIR_PROTOCOLS,
                 long{CURLPROTO_HTTPS | (may_stay_clear ? CURLPROTO_HTTP : 0)});
    if (!request.body.empty()) {
        transfer.set(CURLOPT_POSTFIELDSIZE, static_cast<long>(body.bytes().size()));
        transfer.set(CURLOPT_POSTFIELDS, body.bytes().data());
    }
    if (request.is_delete)
        transfer.set(CURLOPT_CUSTOMREQUEST, "DELETE");
}

HttpCall::~HttpCall() = default;

std::optional<HttpReply> HttpCall::poll()
{
    return state_->transfer.advance() ? std::optional(state_->take_reply()) : std::nullopt;
}

HttpReply HttpCall::finish()
{
    state_->transfer.run();
    return state_->take_reply();
}

void require_private_route(const std::string& url)
{
    const std::string invalid = "The address of a key service is not valid: ";
    if (const std::optional<SocketUrl> local = SocketUrl::parse(url)) {
        if (!local->socket.starts_with('/'))
            throw Error(Cause::not_configured, invalid + "a socket's path must be absolute.");
        return;
    }
    const bool has_tls = has_scheme(url, "https://");
    if (!has_tls && !has_scheme(url, "http://"))
        throw Error(Cause::not_configured,
                    invalid + "a URL must start with https://, http:// or unix://.");
    const std::string host = part_of(url, CURLUPART_HOST);
    if (host.empty())
        throw Error(Cause::not_configured, invalid + "its host, port or path is malformed.");
    if (!has_tls && !is_loopback(host))
        throw Error(Cause::not_configured,
                    "The token and the keys would travel to " + host_of(url) +
                        " in the clear. Use https://, since http:// is only for loopback.");
}

std::string escape_for_url(std::string_view text)
{
    const Handle<char, curl_free> escaped(
        curl_easy_escape(nullptr, std::string(text).c_str(), static_cast<int>(text.size())));
    if (!escaped)
        throw std::bad_alloc();
    return escaped.get();
}

std::string host_of(const std::string& url)
{
    if (const std::optional<SocketUrl> local = SocketUrl::parse(url))
        return in_quotes(local->socket);
    const std::string host = part_of(url, CURLUPART_HOST);
    return host.empty() ? "a URL without a host"
                        : in_quotes(host + ":" + part_of(url, CURLUPART_PORT));
}

TlsConnection::TlsConnection(const std::string& host, const std::string& port, const TlsFiles& tls,
                             const CallLimits& limits)
{
    if (host.empty() || port.empty() || port.find_first_not_of("0123456789") != std::string::npos ||
        host.find_first_of("/@?#") != std::string::npos || std::ranges::count(host, ':') == 1)
        throw Error(Cause::not_configured,
                    "A KMIP server's address is a host name and a port number, each in its own "
                    "setting.");
    const bool is_bare_ipv6 = host.find(':') != std::string::npos && !host.starts_with('[');
    const std::string url = "https://" + (is_bare_ipv6 ? "[" + host + "]" : host) + ":" + port;
    require_private_route(url);
    transfer_ = std::make_unique<Transfer>(url, tls, limits);
    transfer_->set(CURLOPT_CONNECT_ONLY, 1L);
    transfer_->set(CURLOPT_SSL_ENABLE_ALPN, 0L);
    transfer_->set(CURLOPT_PROXY, ""); // this is not HTTP
    transfer_->run();
}

TlsConnection::~TlsConnection() = default;

void TlsConnection::send(ConstBytes bytes)
{
    transfer_->restart_clock();
    transfer_->move(bytes, CURL_WAIT_POLLOUT, curl_easy_send);
}

void TlsConnection::receive(Bytes bytes)
{
    transfer_->move(bytes, CURL_WAIT_POLLIN, curl_easy_recv);
}

} // namespace tde
