// Takes a commit timestamp, and prints it once it has passed on every host.
//
//     c++ commit.cpp $(pkg-config --cflags --libs unisono) -o commit
#include <chrono>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <unisono.h>

namespace {

using Clock = std::unique_ptr<unisono_clock, decltype(&unisono_close)>;

void check(int code) {
    if (code != UNISONO_OK) throw std::runtime_error(unisono_strerror(code));
}

Clock open_clock() {
    unisono_clock *clock;
    check(unisono_open(nullptr, &clock));
    return Clock(clock, unisono_close);
}

}  // namespace

int main() try {
    const Clock clock = open_clock();
    unisono_time commit;
    check(unisono_now(clock.get(), &commit));

    const std::chrono::nanoseconds timeout = std::chrono::seconds(1);
    check(unisono_wait_until_past(clock.get(), &commit, timeout.count(), nullptr));
    // Whoever learns of the commit from here on, on any host, takes a greater timestamp.
    std::cout << commit.latest_ns << '\n';
} catch (const std::exception &error) {
    std::cerr << "commit: " << error.what() << '\n';
    return 1;
}
