/* The one slot and its token. */
#include "session.h"

static const char NAME[] = "p11accel";

CK_RV C_GetSlotList(CK_BBOOL with_token, CK_SLOT_ID_PTR slots, CK_ULONG_PTR len)
{
    CK_RV rv = p11m_ready();
    if (rv != CKR_OK)
        return rv;
    if (!len)
        return CKR_ARGUMENTS_BAD;
    bool listed = !with_token || p11m_token_present();
    if (p11m_has_room(slots, len, listed, &rv) && listed)
        slots[0] = P11M_SLOT;
    return rv;
}

CK_RV C_GetSlotInfo(CK_SLOT_ID slot, CK_SLOT_INFO_PTR info)
{
    CK_RV rv = p11m_token_ready(slot);
    if (rv != CKR_OK && rv != CKR_TOKEN_NOT_PRESENT)
        return rv;
    if (!info)
        return CKR_ARGUMENTS_BAD;
    *info = (CK_SLOT_INFO){.flags = rv == CKR_OK ? CKF_TOKEN_PRESENT : 0};
    if (rv != CKR_OK || p11a_settings()->optional)
        info->flags |= CKF_REMOVABLE_DEVICE;
    p11m_pad(info->slotDescription, sizeof info->slotDescription, "p11accel daemon");
    p11m_pad(info->manufacturerID, sizeof info->manufacturerID, NAME);
    return CKR_OK;
}

CK_RV C_GetTokenInfo(CK_SLOT_ID slot, CK_TOKEN_INFO_PTR info)
{
    CK_RV rv = p11m_token_ready(slot);
    if (rv != CKR_OK)
        return rv;
    if (!info)
        return CKR_ARGUMENTS_BAD;
    *info = (CK_TOKEN_INFO){
        .flags = CKF_TOKEN_INITIALIZED | CKF_USER_PIN_INITIALIZED | CKF_RNG,
        .ulMaxSessionCount = CK_EFFECTIVELY_INFINITE,
        .ulMaxRwSessionCount = CK_EFFECTIVELY_INFINITE,
        .ulMaxPinLen = 255,
        .ulTotalPublicMemory = CK_UNAVAILABLE_INFORMATION,
        .ulFreePublicMemory = CK_UNAVAILABLE_INFORMATION,
        .ulTotalPrivateMemory = CK_UNAVAILABLE_INFORMATION,
        .ulFreePrivateMemory = CK_UNAVAILABLE_INFORMATION,
    };
    p11m_sessions_count(&info->ulSessionCount, &info->ulRwSessionCount);
    p11m_pad(info->label, sizeof info->label, NAME);
    p11m_pad(info->manufacturerID, sizeof info->manufacturerID, NAME);
    p11m_pad(info->model, sizeof info->model, NAME);
    p11m_pad(info->serialNumber, sizeof info->serialNumber, "1");
    p11m_pad(info->utcTime, sizeof info->utcTime, "");
    return CKR_OK;
}

CK_RV C_WaitForSlotEvent(CK_FLAGS flags, CK_SLOT_ID_PTR slot, CK_VOID_PTR unused)
{
    CK_RV rv = p11m_ready();
    if (rv != CKR_OK)
        return rv;
    if (!slot || unused)
        return CKR_ARGUMENTS_BAD;
    return flags & CKF_DONT_BLOCK ? CKR_NO_EVENT : CKR_FUNCTION_NOT_SUPPORTED;
}
