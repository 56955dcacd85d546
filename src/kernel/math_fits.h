// Written by scripts/fit_maths.py. Each pair is for f32 and for f64.
#pragma once

#include "kernel/math_parts.h"

// (e^x - 1) / x. Errors: 9.2e-8 and 4.4e-18.
static const Fit exp_fit[2] = {
    {{5, {0x1.fffff6p-1, 0x1.fffdc4p-2, 0x1.555a78p-3, 0x1.573accp-5, 0x1.0fa49ep-7}}},
    {{11,
      {0x1p+0, 0x1.000000000000bp-1, 0x1.555555555554dp-3, 0x1.55555555502fap-5,
       0x1.1111111114cf2p-7, 0x1.6c16c18513928p-10, 0x1.a01a0189fd9d3p-13, 0x1.a0199809e8079p-16,
       0x1.71de5acbd9178p-19, 0x1.28af06a1ab232p-22, 0x1.aeb2a9dac22cbp-26}}},
};

// (2^x - 1) / x. Errors: 9.3e-8 and 6.4e-18.
static const Fit exp2_fit[2] = {
    {{5, {0x1.62e42ap-1, 0x1.ebf9bep-3, 0x1.c6b6a8p-5, 0x1.3ce9dp-7, 0x1.5bf52ap-10}}},
    {{11,
      {0x1.62e42fefa39efp-1, 0x1.ebfbdff82c5adp-3, 0x1.c6b08d704a1c2p-5, 0x1.3b2ab6fb9f195p-7,
       0x1.5d87fe787f304p-10, 0x1.430913113f0ebp-13, 0x1.ffcbfcfa98ec8p-17, 0x1.62bfc2a50a7dbp-20,
       0x1.b523fb9048cd4p-24, 0x1.e622abe95a14dp-28, 0x1.eb1ae827c45edp-32}}},
};

// (e^x - 1 - x) / x^2. Errors: 1.4e-8 and 6.2e-19.
static const Fit expm1_fit[2] = {
    {{5, {0x1.fffffep-2, 0x1.5554b4p-3, 0x1.55571cp-5, 0x1.12253ap-7, 0x1.6b6be2p-10}}},
    {{11,
      {0x1p-1, 0x1.5555555555557p-3, 0x1.55555555554f1p-5, 0x1.111111111002p-7,
       0x1.6c16c16c4360ap-10, 0x1.a01a01ac55399p-13, 0x1.a01a00c401c81p-16, 0x1.71de00d0ebceap-19,
       0x1.27e6ba5a34c4dp-22, 0x1.af50bab1bbaebp-26, 0x1.1c9d18c6147e3p-29}}},
};

// (f(x) / x - 1) / z, where z = x^2. Errors: 5.5e-8 and 4.1e-18.
static const Fit tanh_fit[2] = {
    {{2, {-0x1.554fecp-2, 0x1.0c808ep-3}}},
    {{6,
      {-0x1.55555555554bcp-2, 0x1.11111110e0984p-3, -0x1.ba1ba116bb082p-5, 0x1.664ec9ce0ed4ep-6,
       -0x1.223c70be69597p-7, 0x1.c38314bad4459p-9}}},
};

// (f(x) / x - 1) / z, where z = x^2. Errors: 2.4e-8 and 2.9e-19.
static const Fit sinh_fit[2] = {
    {{3, {0x1.555598p-3, 0x1.10f758p-7, 0x1.ab4434p-13}}},
    {{7,
      {0x1.5555555555556p-3, 0x1.111111111103ap-7, 0x1.a01a01a0328d7p-13, 0x1.71de3a3f66ad5p-19,
       0x1.ae646c1b07b11p-26, 0x1.61188cb0493a8p-33, 0x1.b54819068b369p-41}}},
};

// (log(1 + x) / x - 1) / x. Errors: 4.1e-8 and 2.0e-18.
static const Fit softplus_fit[2] = {
    {{3, {-0x1.8a9418p+0, -0x1.bb5be4p-1, -0x1.e9cde4p-8}},
     {3, {0x1.8a9496p+1, 0x1.e4b22cp+1, 0x1p+0}}},
    {{7,
      {-0x1.04ce24469bc09p+7, -0x1.423c618ce835ep+8, -0x1.20895eac65335p+8, -0x1.c64e5e69cf5f7p+6,
       -0x1.2ca2cb56b7f94p+4, -0x1.f2651ba0436e3p-1, -0x1.53ef2bf22ca96p-12}},
     {7,
      {0x1.04ce24469bc0cp+8, 0x1.992bc2f9c6c55p+9, 0x1.f01dacebee288p+9, 0x1.23e563d9fd9d1p+9,
       0x1.561eb63f775b7p+7, 0x1.6b7fb5bc8a027p+4, 0x1p+0}}},
};

// 2 (atanh(x) / x - 1) / z, where z = x^2. Errors: 8.3e-10 and 1.3e-18.
static const Fit log_fit[2] = {
    {{3, {0x1.55557ap-1, 0x1.995efcp-2, 0x1.31db3ep-2}}},
    {{7,
      {0x1.5555555555592p-1, 0x1.9999999980dbbp-2, 0x1.24924940c70fep-2, 0x1.c71c53117e5d6p-3,
       0x1.746607490d801p-3, 0x1.39a756d4f696p-3, 0x1.2ecd82b921ecfp-3}}},
};

// (atanh(x) / x - 1 - z / 3) / z^2, where z = x^2; both in f64. Errors: 8.4e-12 and 1.1e-20.
static const Fit pow_log_fit[2] = {
    {{3, {0x1.9999ffaf448edp-3, 0x1.24529b172dc89p-3, 0x1.df9cb2d7dbaa2p-4}}},
    {{7,
      {0x1.9999999999b31p-3, 0x1.2492492457bfcp-3, 0x1.c71c722d8041dp-4, 0x1.745ce9db39d9fp-4,
       0x1.3b1eed77d1fdcp-4, 0x1.0f7fc82ad4927p-4, 0x1.0e43eab5cf34p-4}}},
};

// (f(x) / x - 1) / z, where z = x^2. Errors: 4.2e-9 and 4.8e-18.
static const Fit sin_fit[2] = {
    {{3, {-0x1.555544p-3, 0x1.1106c4p-7, -0x1.991b5ap-13}}},
    {{6,
      {-0x1.5555555555547p-3, 0x1.111111110f4f5p-7, -0x1.a01a019b97d0cp-13, 0x1.71de350a0fb74p-19,
       -0x1.ae5e0e984788bp-26, 0x1.5d7949c8b2c06p-33}}},
};

// (cos(x) - 1) / z, where z = x^2. Errors: 4.5e-8 and 1.7e-19.
static const Fit cos_fit[2] = {
    {{3, {-0x1.ffffaep-2, 0x1.553daep-5, -0x1.642b0ep-10}}},
    {{7,
      {-0x1p-1, 0x1.555555555554p-5, -0x1.6c16c16c13bf3p-10, 0x1.a01a019ad6a85p-16,
       -0x1.27e4f6d43053ap-22, 0x1.1ee92aceb5ce7p-29, -0x1.8f51cd4c9543cp-37}}},
};

// (f(x) / x - 1) / z, where z = x^2. Errors: 4.7e-8 and 1.2e-18.
static const Fit tan_fit[2] = {
    {{2, {-0x1.a56eep-1, 0x1.0df4cap-8}}, {2, {-0x1.3c12d4p+1, 0x1p+0}}},
    {{4,
      {-0x1.45702011a545dp+10, 0x1.4ef6a2cc68efbp+6, -0x1.e9b0130533531p-1, 0x1.253e39de21c99p-14}},
     {4, {-0x1.e828301a77e8bp+11, 0x1.c554cb684d335p+10, -0x1.7fadc800dcb04p+6, 0x1p+0}}},
};

// (f(x) / x - 1) / z, where z = x^2. Errors: 4.9e-9 and 1.5e-17.
static const Fit asin_fit[2] = {
    {{5, {0x1.5555c8p-3, 0x1.330238p-4, 0x1.747474p-5, 0x1.8c904p-6, 0x1.59128ap-5}}},
    {{12,
      {0x1.555555555539p-3, 0x1.333333336e466p-4, 0x1.6db6db42abca2p-5, 0x1.f1c72c27f03a7p-6,
       0x1.6e89f5db2ce94p-6, 0x1.1c6bc9dca45aap-6, 0x1.c6ff8ab3dc684p-7, 0x1.8eb7a262b9396p-7,
       0x1.ac2e563785452p-8, 0x1.3fb5d10a657efp-6, -0x1.0973b50b25d0ap-6, 0x1.054dba8f3bb36p-5}}},
};

// (f(x) / x - 1) / z, where z = x^2. Errors: 2.3e-9 and 1.4e-18.
static const Fit atan_fit[2] = {
    {{3, {-0x1.a42cbap+2, -0x1.6b32cep+2, -0x1.a5921ep-1}},
     {4, {0x1.3b2192p+4, 0x1.cd79acp+4, 0x1.6abe0ap+3, 0x1p+0}}},
    {{7,
      {-0x1.0db9e51502a7bp+7, -0x1.48bdf82d5f543p+8, -0x1.20ee4be9a9685p+8, -0x1.bb10384be0094p+6,
       -0x1.19eaf7a8b6f5fp+4, -0x1.b873a7cd5ec82p-1, -0x1.e155e95504cfap-11}},
     {7,
      {0x1.9496d79f83fbep+8, 0x1.333eb4138e788p+10, 0x1.65b23d6bb8829p+10, 0x1.8f7686e0bbc73p+9,
       0x1.b4ad938846921p+7, 0x1.a4e5d5ff569e3p+4, 0x1p+0}}},
};

// -log(erfc(x)) / x - 1. Errors: 3.7e-8 and 3.5e-18.
static const Fit erf_fit[2] = {
    {{8,
      {0x1.06ebaep-3, 0x1.45f294p-1, 0x1.a521dcp-4, -0x1.3c9e0ap-6, 0x1.b83fc2p-13, 0x1.475c9ap-10,
       -0x1.8e6fa8p-12, 0x1.5455ccp-15}}},
    {{9,
      {0x1.0f52df3cbdc01p+10, 0x1.c1ffc646ac3ap+12, 0x1.62330c95eddfdp+13, 0x1.1e9e367d8ecc4p+13,
       0x1.19e8563ed2128p+12, 0x1.5f1ce63b9f9eep+10, 0x1.0c462459ba91p+8, 0x1.b90a5577e1493p+4,
       0x1.ffe90e870a345p-1}},
     {8,
      {0x1.082e976a4fb8ep+13, 0x1.ba908a631e6bep+13, 0x1.60e31b7451585p+13, 0x1.4f75771917fccp+12,
       0x1.908a3f959ca49p+10, 0x1.2416be97e723p+8, 0x1.c8b662c7e6794p+4, 0x1p+0}}},
};

// (e^(-x^2) / erfc(x) - 1) / x - 7 / 4. Errors: 7.6e-9 and 2.1e-18.
static const Fit erfc_fit[2] = {
    {{5, {-0x1.30f656p+4, -0x1.e667eap+3, -0x1.683dfcp+2, -0x1.af0ec6p-1, 0x1.6f87a8p-6}},
     {5, {0x1.ea97a6p+4, 0x1.2f7084p+5, 0x1.6628aep+4, 0x1.c04684p+2, 0x1p+0}}},
    {{11,
      {-0x1.5466c071c597fp+15, -0x1.438e3ac6f081ap+16, -0x1.31b5de18658b6p+16,
       -0x1.70368c92b9c09p+15, -0x1.33f8f5b62e49p+14, -0x1.707586c5e3975p+12,
       -0x1.39a136604ee81p+10, -0x1.6b56115bd8d0ep+7, -0x1.f952d5a40e20cp+3, -0x1.02cef8e0b872ep-1,
       0x1.6fe246d39e945p-6}},
     {11,
      {0x1.11cd2bfe8a57dp+16, 0x1.406d7888871fap+17, 0x1.73cfb2c764472p+17, 0x1.145c978eb7709p+17,
       0x1.20b6b6ebbb15ep+16, 0x1.b8f2e299828cp+14, 0x1.f1e01a4d9af05p+12, 0x1.9ae0115484f8bp+10,
       0x1.dc2d895229874p+7, 0x1.6060ac933db5bp+4, 0x1p+0}}},
};

// Sums of positive pieces. The first of ln 2 times any exponent is exact.
static const double ln2_pieces[2][2] = {{0x1.62e4p-1, 0x1.7f7d1cp-20},
                                        {0x1.62e42fefa3p-1, 0x1.3de6af278ece6p-42}};
static const double half_pi_pieces[2][3] = {
    {0x1.921fb4p+0, 0x1.4442dp-24, 0x1.846988p-48},
    {0x1.921fb54442d18p+0, 0x1.1a62633145c06p-54, 0x1.c1cd129024e08p-107}};

// 2 / pi in base 2^24.
static const int two_over_pi[] = {
    0xa2f983, 0x6e4e44, 0x1529fc, 0x2757d1, 0xf534dd, 0xc0db62, 0x95993c, 0x439041, 0xfe5163,
    0xabdebb, 0xc561b7, 0x246e3a, 0x424dd2, 0xe00649, 0x2eea09, 0xd1921c, 0xfe1deb, 0x1cb129,
    0xa73ee8, 0x8235f5, 0x2ebb44, 0x84e99c, 0x7026b4, 0x5f7e41, 0x3991d6, 0x398353, 0x39f49c,
    0x845f8b, 0xbdf928, 0x3b1ff8, 0x97ffde, 0x05980f, 0xef2f11, 0x8b5a0a, 0x6d1f6d, 0x367ecf,
    0x27cb09, 0xb74f46, 0x3f669e, 0x5fea2d, 0x7527ba, 0xc7ebe5, 0xf17b3d, 0x0739f7, 0x8a5292,
    0xea6bfb, 0x5fb11f, 0x8d5d08, 0x560330};
