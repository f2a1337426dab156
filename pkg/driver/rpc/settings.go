package rpc

import (
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	driverv1 "github.com/mcm-driver/mcm-driver/pkg/driver/api/mcmdriver/v1"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// answerTo converts the response to a request about tags or about settings. A driver that does not know settings answers
// about tags, which must not pass for the settings' outcome or their ledger.
func answerTo(aboutSettings bool, w *driverv1.UpdateMachineResponse) *driver.UpdateMachineResponse {
	if aboutSettings && !w.GetAboutSettings() {
		return &driver.UpdateMachineResponse{Reason: driver.CloudError, AboutSettings: true, Message: "this driver does not support settings"}
	}
	return updateFromWire(w)
}

func progressToWire(items []settings.ItemProgress) (w []*driverv1.SettingItem) {
	for _, i := range items {
		w = append(w, &driverv1.SettingItem{Item: validText(string(i.Item)), Progress: string(i.Progress)})
	}
	return w
}

func progressFromWire(w []*driverv1.SettingItem) (items []settings.ItemProgress) {
	for _, i := range w {
		items = append(items, settings.ItemProgress{Item: settings.Item(i.Item), Progress: settings.Progress(i.Progress)})
	}
	return items
}

func texts[To, From ~string](from []From) (to []To) {
	for _, text := range from {
		to = append(to, To(text))
	}
	return to
}
