// What the reader has chosen to see. It is all in the address, under the names in choices.py.

export const choices = () => new URLSearchParams(location.hash.slice(1));

function changed(changes, address = choices()) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) address.set(name, value);
    else address.delete(name);
  }
  return `#${address}`;
}

// These are small steps within one campaign, so the Back button passes over them.
export const choose = (changes) => history.replaceState(null, "", changed(changes));

export function linkTo(campaign) {
  const inTheList = [...choices()].filter(([name]) => ["find_campaign", "campaigns_page"].includes(name));
  return changed({ campaign }, new URLSearchParams(inTheList));
}

// The attributes of a button that makes these changes.
export const choosing = (changes) => ({ type: "button", "data-changes": JSON.stringify(changes) });

export const togglingAd = (ad) => {
  const isChosen = choices().get("ad") === ad;
  return { ...choosing({ ad: isChosen ? "" : ad }), "aria-pressed": String(isChosen) };
};
