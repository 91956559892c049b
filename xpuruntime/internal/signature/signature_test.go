package signature

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

var spellings = map[string]string{
	"":                                   "()",
	"(void)":                             "()",
	"const float* x, int n":              "(const float*, int)",
	"(float const * __restrict__, long)": "(const float*, long long)",
	"float* const x /* out */, unsigned": "(float*, unsigned int)",
	"long unsigned int const*, char c":   "(const unsigned long long*, char)",
	"std::uint8_t a[], size_t n":         "(unsigned char*, unsigned long long)",
	"half2 h, nv_bfloat16*, uchar4":      "(__half2, __nv_bfloat16*, uchar4)",
	"const float** a, float* const* b":   "(void**, void* const*)",
	"const Pair<int, 2>* p, void*":       "(const struct*, void*)",
	"struct<24, 8> s, double4_32a":       "(struct<24, 8>, double4_32a)",
}

func TestParse(t *testing.T) {
	for text, want := range spellings {
		if s, err := Parse(text); err != nil || s.String() != want {
			t.Errorf("Parse(%q) = %v, %v; want %s", text, s, err, want)
		}
	}
	for _, text := range []string{
		"int,", ",", "void x", "Pair p", "int a b", "short long", "long double", "(int", "int x[", "int& x",
		"signed unsigned", "struct<6, 4>", "struct<6, 3>", "struct<0, 1>", "struct<32760, 8>, double", "int float",
	} {
		if s, err := Parse(text); !errors.Is(err, fault.Value) {
			t.Errorf("Parse(%q) = %v, %v; want a value error", text, s, err)
		}
	}
}

func TestLayoutFollowsAlignment(t *testing.T) {
	s, err := Parse("char, float4, short, char*, float3, bool")
	if err != nil {
		t.Fatal(err)
	}
	var offsets []int
	for _, p := range s.Params {
		offsets = append(offsets, p.Offset)
	}
	if want := []int{0, 16, 32, 40, 48, 60}; !reflect.DeepEqual(offsets, want) || s.Size != 61 {
		t.Errorf("offsets %v and size %d, want %v and 61", offsets, s.Size, want)
	}
}

func TestCheckName(t *testing.T) {
	for _, name := range []string{"k", "::a::k", "größe", "k<float, 4>", "k<A<int>, (1 << 3), -2>", "k<const int*>"} {
		if err := CheckName(name); err != nil {
			t.Error(err)
		}
	}
	for _, name := range []string{"", "1k", "a b", "k()", "k<", "k<a>>", "k<a>, j<b>", "k<;>", "k<\n>", "k</**/>", "k<)(>", "k\x00"} {
		if err := CheckName(name); !errors.Is(err, fault.Value) {
			t.Errorf("CheckName(%q) = %v, want a value error", name, err)
		}
	}
}

func TestProbeWithTheHostCompiler(t *testing.T) {
	compiler, err := exec.LookPath("c++")
	if err != nil {
		t.Skip("no C++ compiler")
	}
	source := `
#include <cstdio>
#include <typeinfo>
struct alignas(16) float4 { float x, y, z, w; };
struct __half { unsigned short bits; };
struct Pair { double a; int b; };
struct Opaque;
enum class Small : unsigned char { one };
typedef const float* Input;
void none() {}
void basic(Input __restrict__, volatile long*, bool, char, Small) noexcept {}
namespace ns { template <class X> void generic(X, const X*) {} }
void nested(float* __restrict__*, const int* const*, const short (*)[3], const void*, Opaque*, Pair) {}
#define T 1
#define N 2
#define value 3
` + Prelude + "int main() {\n"
	cases := [][2]string{
		{"none", ""},
		{"basic", "const float*, volatile long*, bool, char, unsigned char"},
		{"ns::generic<float4>", "float4, const float4*"},
		{"ns::generic<__half>", "__half, const __half*"},
		{"nested", "void**, void* const*, const short*, const void*, Opaque*, struct<16, 8>"},
	}
	for _, c := range cases {
		source += fmt.Sprintf("puts(typeid(%s).name());\n", Probe(c[0]))
	}
	for _, standard := range []string{"-std=c++11", "-std=c++20"} {
		program := filepath.Join(t.TempDir(), "probe")
		build := exec.Command(compiler, standard, "-Wall", "-Werror", "-xc++", "-", "-o", program)
		build.Stdin = strings.NewReader(source + "}")
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		output, err := exec.Command(program).Output()
		if err != nil {
			t.Fatal(err)
		}
		names := strings.Fields(string(output))
		for i, c := range cases {
			want, _ := Parse(c[1])
			if got, err := Decode(names[i]); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s %s: got %#v, %v; want %#v", standard, c[0], got, err, want)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range spellings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Parse(text)
		if err != nil {
			return
		}
		again, err := Parse(s.String())
		if err != nil || again.String() != s.String() || again.Size != s.Size {
			t.Errorf("%q reads as %v, which reads as %v, %v", text, s, again, err)
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add("13xpu_signatureIJEE")
	f.Add("_Z1kI13xpu_signatureIJLy17179874093ELy17179873319EEEEvv")
	f.Fuzz(func(t *testing.T, mangled string) {
		s, err := Decode(mangled)
		if err != nil {
			return
		}
		end := 0
		for _, p := range s.Params {
			if p.Offset < end || p.String() == "" {
				t.Errorf("%q gives the bad parameter %#v", mangled, p)
			}
			end = p.Offset + p.PackedSize()
		}
	})
}

// A name is pasted into generated code, so one that passes must not be able to end a statement or a line.
func FuzzCheckName(f *testing.F) {
	f.Add("ns::scale<float, Pair<1, -2>>")
	f.Fuzz(func(t *testing.T, name string) {
		if CheckName(name) == nil && (strings.ContainsAny(name, ";{}#\n\r\x00") || strings.Contains(name, "//")) {
			t.Errorf("%q was accepted", name)
		}
	})
}

func TestReadFunction(t *testing.T) {
	for symbol, want := range map[string]string{
		"plain":                             "plain",
		"_Z1kv":                             "k()",
		"_ZN1a1b1kEPKfP6float4S2_S3_":       "a::b::k(const float*, float4*, const float*, float4)",
		"__nv_static_5__a_cu__Z1kPf":        "k(float*)",
		"_ZN12_GLOBAL__N_11kEi":             "k(int)",
		"_Z1k4Pair":                         "k",
		"_Z1kS5_":                           "k",
		"_Z1kIfEvPT_":                       "k<>",
		"_ZN1a1kILi2EEEvv":                  "a::k<>",
		"_Z99k":                             "",
		"__nv_static_99999999999999999999_": "__nv_static_99999999999999999999_",
	} {
		f := ReadFunction(symbol)
		got := f.Name
		if f.Template {
			got += "<>"
		} else if f.Signature != nil {
			got += f.Signature.String()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", symbol, got, want)
		}
	}
}
