// Lets a host function be called with an array of pointers to its arguments.

#include <type_traits>
#include <utility>

namespace parity {

template <class R, class... Ts, std::size_t... AT>
int call(R (*function)(Ts...), void **arguments, std::index_sequence<AT...>) {
    const auto run = [&] { return function(static_cast<Ts>(*static_cast<std::remove_reference_t<Ts> *>(arguments[AT]))...); };
    if constexpr (std::is_same_v<R, cudaError_t>) {
        if (const cudaError_t error = run()) return error;
    } else {
        run();
    }
    return cudaGetLastError();
}

template <class R, class... Ts> int call(R (*function)(Ts...), void **arguments) {
    return call(function, arguments, std::index_sequence_for<Ts...>());
}

}
