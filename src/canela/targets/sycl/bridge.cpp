// A C interface to the SYCL runtime. Each function returns null, or the text of an error.

#include <sycl/detail/core.hpp>
#include <sycl/ext/oneapi/experimental/syclbin_kernel_bundle.hpp>
#include <sycl/kernel_bundle.hpp>
#include <sycl/properties/queue_properties.hpp>
#include <sycl/usm.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace experimental = sycl::ext::oneapi::experimental;
using Bundle = sycl::kernel_bundle<sycl::bundle_state::executable>;
using Error = const char *;

struct Traits {
    char name[256], platform[256], driver[256];
    int64_t is_gpu, is_cpu, is_usable, reaches_host, has_float64, has_float16;
    int64_t largest_group, memory_bytes;
    int64_t sub_group_sizes;  // Their sum; each is a power of two.
};

struct Program {
    Bundle bundle;
    std::vector<sycl::kernel> kernels;
};

// The arguments follow it in a table.
struct Launch {
    const Program *program;
    int64_t kernel, groups, threads, pointers, arguments;
};

namespace {

template <class Action> Error attempt(Action action) {
    thread_local std::string message;
    try {
        action();
        return nullptr;
    } catch (const std::exception &error) {
        message = error.what();
        return message.c_str();
    }
}

template <class Property, class Owner> void copy_text(char (&target)[256], const Owner &owner) {
    const std::string text = owner.template get_info<Property>();
    target[text.copy(target, sizeof target - 1)] = 0;
}

void rethrow(sycl::exception_list errors) {
    for (const std::exception_ptr &error : errors) std::rethrow_exception(error);
}

}  // namespace

extern "C" {

Error canela_count(int64_t *count) {
    return attempt([&] { *count = sycl::device::get_devices().size(); });
}

Error canela_describe(int64_t number, Traits *traits) {
    return attempt([&] {
        sycl::device device = sycl::device::get_devices().at(number);
        copy_text<sycl::info::device::name>(traits->name, device);
        copy_text<sycl::info::platform::name>(traits->platform, device.get_platform());
        copy_text<sycl::info::device::driver_version>(traits->driver, device);
        traits->is_gpu = device.is_gpu();
        traits->is_cpu = device.is_cpu();
        traits->is_usable = device.has(sycl::aspect::usm_device_allocations) &&
                            device.ext_oneapi_can_build(experimental::source_language::sycl);
        traits->reaches_host = device.has(sycl::aspect::usm_system_allocations) &&
                               device.has(sycl::aspect::usm_host_allocations);
        traits->has_float64 = device.has(sycl::aspect::fp64);
        traits->has_float16 = device.has(sycl::aspect::fp16);
        traits->largest_group = device.get_info<sycl::info::device::max_work_group_size>();
        for (const auto size : device.get_info<sycl::info::device::sub_group_sizes>())
            traits->sub_group_sizes |= size;
        traits->memory_bytes = device.get_info<sycl::info::device::global_mem_size>();
    });
}

Error canela_open(int64_t number, sycl::queue **queue) {
    return attempt([&] {
        const sycl::device device = sycl::device::get_devices().at(number);
        *queue = new sycl::queue(sycl::context(device), device, rethrow,
                                 sycl::property::queue::in_order());
    });
}

// The address is null if there is no room.
Error canela_allocate(sycl::queue *queue, int64_t alignment, int64_t size, int64_t on_host,
                      void **address) {
    return attempt([&] {
        const auto kind = on_host ? sycl::usm::alloc::host : sycl::usm::alloc::device;
        *address = sycl::aligned_alloc(alignment, size, *queue, kind);
    });
}

Error canela_free(sycl::queue *queue, void *address) {
    return attempt([&] {
        queue->wait_and_throw();
        sycl::free(address, *queue);
    });
}

Error canela_copy(sycl::queue *queue, void *target, const void *source, int64_t size) {
    return attempt([&] {
        queue->memcpy(target, source, size);
        queue->wait_and_throw();
    });
}

Error canela_wait(sycl::queue *queue) {
    return attempt([&] { queue->wait_and_throw(); });
}

// Gives the device's native code as a SYCLBIN image, which lasts until the thread's next build.
Error canela_build(sycl::queue *queue, const char *source, const char **options, int64_t count,
                   const char **image, int64_t *size) {
    thread_local std::vector<char> content;
    return attempt([&] {
        auto unbuilt = experimental::create_kernel_bundle_from_source(
            queue->get_context(), experimental::source_language::sycl, std::string(source));
        const experimental::build_options flags(std::vector<std::string>(options, options + count));
        content = experimental::build(unbuilt, experimental::properties{flags})
                      .ext_oneapi_get_content();
        *image = content.data();
        *size = content.size();
    });
}

Error canela_load(sycl::queue *queue, char *image, int64_t size, const char **names, int64_t count,
                  Program **program) {
    return attempt([&] {
        Bundle bundle = experimental::get_kernel_bundle<sycl::bundle_state::executable>(
            queue->get_context(), {queue->get_device()}, sycl::span<char>(image, size));
        std::vector<sycl::kernel> kernels;
        for (int64_t k = 0; k < count; ++k)
            kernels.push_back(bundle.ext_oneapi_get_kernel(std::string(names[k])));
        *program = new Program{bundle, kernels};
    });
}

Error canela_unload(Program *program) {
    return attempt([&] { delete program; });
}

Error canela_launch(sycl::queue *queue, const int64_t *table, int64_t count) {
    return attempt([&] {
        for (; count > 0; --count) {
            const Launch &launch = *reinterpret_cast<const Launch *>(table);
            const int64_t *arguments = table + sizeof launch / sizeof *table;
            queue->submit([&](sycl::handler &handler) {
                for (int k = 0; k < launch.pointers; ++k)
                    handler.set_arg(k, reinterpret_cast<void *>(arguments[k]));
                for (int k = launch.pointers; k < launch.arguments; ++k)
                    handler.set_arg(k, int64_t{arguments[k]});
                const sycl::nd_range<1> range(launch.groups * launch.threads, launch.threads);
                handler.parallel_for(range, launch.program->kernels[launch.kernel]);
            });
            table = arguments + launch.arguments;
        }
    });
}

}  // extern "C"
